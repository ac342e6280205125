"""The chart, installed as a platform team would install it."""

import json
from contextlib import contextmanager

import pytest

from kubeffect.local import binaries
from kubeffect.store.kubernetes.client import Client, path_of
from tests.e2e.clusters.cluster import program
from tests.e2e.clusters.shell import REPOSITORY
from tests.support.waiting import eventually

NAME, NAMESPACE = "kubeffect", "kubeffect-system"
_OURS = "kubeffect.io/e2e"
_OF_THE_OPERATOR = {"labelSelector": "app.kubernetes.io/name=kubeffect"}
_HELM = "kubernetes-helm==4.2.0"


class Release:
    def __init__(self, cluster, image):
        self.cluster = cluster
        self.image = image
        self._admin = Client.connect(cluster.kubeconfig)
        self._helm = program("helm", lambda: binaries.fetch(_HELM))

    def kubectl(self, *arguments, **options):
        return self.cluster.run(self.cluster.kubectl, "-n", NAMESPACE, *arguments, **options)

    def helm(self, *arguments):
        return self.cluster.run(self._helm, "-n", NAMESPACE, *arguments)

    def claim_cluster(self):
        """The tests uninstall kubeffect, so they refuse a cluster where anyone else uses it."""
        if self.kubectl("get", "namespaces", "--selector", _OURS, "--output=name"):
            return
        found = ("namespace/" + NAMESPACE, "customresourcedefinition/effects.kubeffect.io")
        if self.kubectl("get", *found, "--ignore-not-found", "--output=name"):
            pytest.exit("This cluster has kubeffect, which these tests did not install.", 2)
        labels = {_OURS: "true", "pod-security.kubernetes.io/enforce": "restricted"}
        namespace = {"apiVersion": "v1", "kind": "Namespace"}
        namespace["metadata"] = {"name": NAMESPACE, "labels": labels}
        self.kubectl("create", "--filename=-", stdin=json.dumps(namespace))

    def install(self, *values, flags=()):
        """Installs or upgrades, with `values` as for `--set`, and waits for every replica."""
        repository, _, tag = self.image.rpartition(":")
        self.helm(
            *("upgrade", "--install", NAME, REPOSITORY / "charts/kubeffect", "--reset-values"),
            f"--set-string=image.repository={repository},image.tag={tag}",
            *(f"--set={value}" for value in values),
            *flags,
        )
        self.await_rollout()

    def uninstall(self):
        self.helm("uninstall", NAME, "--ignore-not-found")
        eventually(lambda: not self.pods(), 120)

    def await_rollout(self):
        """Until the replicas are the newest and ready, and no other is left. A crash fails it."""

        def finished():
            deployment, pods = self._deployment(), self.pods()
            for pod in pods:
                for container in pod["status"].get("containerStatuses", ()):
                    assert not container["restartCount"], container["lastState"]
            status = deployment["status"]
            counts = [status.get(name) for name in ("replicas", "updatedReplicas", "readyReplicas")]
            return (
                status.get("observedGeneration") == deployment["metadata"]["generation"]
                and {len(pods), *counts} == {deployment["spec"]["replicas"]}
                and not any("deletionTimestamp" in pod["metadata"] for pod in pods)
            )

        eventually(finished, 240)

    def pods(self):
        """The operator's."""
        return list(self._admin.items(path_of("/api/v1", NAMESPACE, "pods"), _OF_THE_OPERATOR))

    @contextmanager
    def flag(self, flag):
        """The operator with one more flag, for which the chart has no value."""
        name = f"deployment/{self._deployment()['metadata']['name']}"
        path = "/spec/template/spec/containers/0/args/-"
        patch = json.dumps([{"op": "add", "path": path, "value": flag}])
        self.kubectl("patch", name, "--type=json", "--patch", patch)
        try:
            self.await_rollout()
            yield
        finally:
            # After `rollout undo` kubectl would still own the field, and fail a later upgrade.
            self.install(flags=["--force-conflicts"])

    def _deployment(self):
        path = path_of("/apis/apps/v1", NAMESPACE, "deployments")
        (deployment,) = self._admin.items(path, _OF_THE_OPERATOR)
        return deployment
