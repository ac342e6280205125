"""A namespace on a throwaway cluster, with its operator. Everything here blocks."""

import http.client
import json
import os
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

import yaml

import kubeffect
from chaos.builds import Build
from chaos.logs import LEASE_SECONDS
from chaos.provider import ABSENCE_IS_FINAL_AFTER
from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.core.effects.keys import effect_name
from kubeffect.files import write_private
from kubeffect.local.cluster import VERIFIER_IMAGE, LocalCluster
from kubeffect.local.daemon import LOOPBACK, Daemon, running_pid
from kubeffect.local.node.process import PODS
from kubeffect.local.probe import answers
from kubeffect.store.kubernetes.client import Client, path_of
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect.store.protocol import EffectQuery, Store
from kubeffect_operator.jobs import batch

_SET_UP = """
apiVersion: v1
kind: Namespace
metadata: {{name: {namespace}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{name: worker}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: worker}}
roleRef: {{kind: ClusterRole, name: kubeffect-executor}}
subjects: [{{kind: ServiceAccount, name: worker, namespace: {namespace}}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {{name: webhook}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: webhook}}
roleRef: {{kind: ClusterRole, name: kubeffect-settler}}
subjects: [{{kind: ServiceAccount, name: webhook, namespace: {namespace}}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {{name: person}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: person}}
roleRef: {{kind: ClusterRole, name: kubeffect-resolver}}
subjects: [{{kind: ServiceAccount, name: person, namespace: {namespace}}}]
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata: {{name: payments}}
spec:
  strength: IndependentSystem
  absenceIsFinalAfter: {window:.0f}s
  http:
    url: "http://{provider}/payments?payment={{body.payment}}"
    records: body.data
    {wholeness}
    select: record.payment == args.body.payment
    match: has(record.id)
    result: record.id
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata: {{name: payments}}
spec:
  actions: [chaos.pay]
  record: [body.payment]
  lease: {lease}s
  verification: {{verifier: payments, when: OnDoubt, schedule: [1s, 3s, 3s, 5s, 10s, 20s]}}
"""
_READS_IT_ALL = """cursor: body.resume_at
    cursorParameter: page
    complete: body.shards.answered == body.shards.asked"""
_TRUSTS_ONE_REPLY = 'complete: "true"'


@contextmanager
def throwaway_cluster() -> Iterator[LocalCluster]:
    with tempfile.TemporaryDirectory(prefix="kubeffect-chaos-") as directory:
        cluster = LocalCluster(Path(directory))
        try:
            cluster.up(operator=False)
            yield cluster
        finally:
            cluster.down()


class Site:
    def __init__(self, cluster: LocalCluster, build: Build) -> None:
        self.cluster = cluster
        self.namespace = build.value
        self._wholeness = _TRUSTS_ONE_REPLY if build is Build.TRUSTS_ONE_REPLY else _READS_IT_ALL
        self.worker_kubeconfig = cluster.directory / "relayed-worker.kubeconfig"
        self.webhook_kubeconfig = cluster.directory / "relayed-webhook.kubeconfig"
        self.person_kubeconfig = cluster.directory / "relayed-person.kubeconfig"
        self.operator_flags: list[str | Path] = []
        self.tls = ssl.create_default_context(cafile=cluster.directory / "pki/apiserver-ca.crt")
        self._operator_kubeconfig = cluster.directory / "relayed-operator.kubeconfig"
        self._cluster_store = KubernetesStore(Client.connect(cluster.kubeconfig))
        self._store: Store = self._cluster_store

    def prepare(self, provider_port: int, workers_port: int, operator_port: int) -> None:
        cluster = self.cluster
        manifests = _SET_UP.format(
            namespace=self.namespace,
            window=ABSENCE_IS_FINAL_AFTER,
            provider=f"{LOOPBACK}:{provider_port}",
            lease=LEASE_SECONDS,
            wholeness=self._wholeness,
        )
        subprocess.run(
            [cluster.kubectl, "create", "--validate=false", "-n", self.namespace, "-f", "-"],
            env={"KUBECONFIG": str(cluster.kubeconfig)},
            cwd=cluster.directory,
            input=manifests.encode(),
            stdout=subprocess.DEVNULL,
            check=True,
        )
        for account, file, port in (
            ("worker", self.worker_kubeconfig, workers_port),
            ("person", self.person_kubeconfig, workers_port),
            ("webhook", self.webhook_kubeconfig, operator_port),
        ):
            _redirect(
                cluster.control_plane.kubeconfig_for(self.namespace, account, file), file, port
            )
        _redirect(cluster.operator_kubeconfig, self._operator_kubeconfig, operator_port)

    def webhook_ledger(self) -> kubeffect.Ledger:
        return kubeffect.Ledger(kubeconfig=self.webhook_kubeconfig, timeout=6)

    def start_operator(self) -> None:
        operator, port = self.cluster.operator, self.cluster.operator.port()
        if (previous := operator.log.with_suffix(".previous.log")).exists():
            with operator.log.with_suffix(".earlier.log").open("ab") as earlier:
                earlier.write(previous.read_bytes())
        operator.ensure(
            [
                *(sys.executable, "-m", "kubeffect", "operator"),
                *("--kubeconfig", self._operator_kubeconfig, "--namespace", self.namespace),
                *("--verifier-image", VERIFIER_IMAGE, "--health-address", f"{LOOPBACK}:{port}"),
                *self.operator_flags,
            ]
        )
        operator.wait_until(lambda: answers(port, "/readyz"))

    def restart(self, daemon: Daemon) -> None:
        kill(daemon)
        if daemon is self.cluster.operator:
            self.start_operator()
        else:
            self.cluster.control_plane.start()

    def compact_etcd(self) -> bool:
        """Drop every revision before the current one. False if etcd did not say that it has."""
        pki = self.cluster.directory / "pki"
        tls = ssl.create_default_context(cafile=pki / "etcd-ca.crt")
        tls.load_cert_chain(pki / "etcd.crt", pki / "etcd.key")
        port = self.cluster.control_plane.etcd.port()
        etcd = http.client.HTTPSConnection(LOOPBACK, port, timeout=10, context=tls)
        with closing(etcd), suppress(OSError, http.client.HTTPException, KeyError):
            etcd.request("POST", "/v3/maintenance/status", "{}")
            revision = json.load(etcd.getresponse())["header"]["revision"]
            etcd.request("POST", "/v3/kv/compaction", json.dumps({"revision": revision}))
            return etcd.getresponse().status == 200
        return False

    def shared_jobs(self) -> dict[str, int]:
        """How many checks each has. A Job stays for a while after its end."""
        jobs = self._cluster_store.client.items(path_of(batch.ROOT, self.namespace, "jobs"), {})
        sizes = {job["metadata"]["name"]: len(batch.members_of(job)) for job in jobs}
        return {name: size for name, size in sizes.items() if size > 1}

    def end_shared_job(self, *, by_deleting: bool) -> bool:
        """Delete one that is running, or kill its program. False if none is running."""
        client, shared = self._cluster_store.client, self.shared_jobs()
        for pod in client.items(path_of("/api/v1", self.namespace, "pods"), {}):
            meta = pod["metadata"]
            job = meta["labels"][batch.POD_JOB_LABEL]
            record = self.cluster.directory / PODS / meta["uid"] / "process.json"
            if job in shared and (pid := running_pid(record)):
                if by_deleting:
                    path = path_of(batch.ROOT, self.namespace, "jobs", job)
                    client.request("DELETE", path, {"propagationPolicy": "Background"})
                else:
                    os.kill(pid, signal.SIGKILL)
                while running_pid(record):
                    time.sleep(0.05)
                return True
        return False

    def effect(self, key: str) -> Effect | None:
        return self._store.get(Effect, self.namespace, effect_name(key))

    def open_effects(self) -> list[Effect]:
        states = (State.EXECUTING, State.AMBIGUOUS)
        return [
            e for s in states for e in self._store.effects(EffectQuery(self.namespace, states=[s]))
        ]

    def ledger(self) -> tuple[Callable[[str], Iterable[Json]], int]:
        """What gives the Effects whose keys begin in some way, and how many there are in all."""
        effects = list(self._store.export(Effect, self.namespace))
        return partial(_beginning_with, effects), len(effects)


def _beginning_with(effects: list[Json], prefix: str) -> list[Json]:
    return [effect for effect in effects if effect["spec"]["key"].startswith(prefix)]


def kill(daemon: Daemon) -> None:
    if pid := daemon.pid:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    while daemon.pid:
        time.sleep(0.01)


def _redirect(source: Path, copy: Path, port: int) -> None:
    config = yaml.safe_load(source.read_text())
    config["clusters"][0]["cluster"] = {"server": f"http://{LOOPBACK}:{port}"}
    write_private(copy, yaml.safe_dump(config))
