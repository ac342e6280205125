import json
import os
import signal
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from kubeffect.local.control_plane import ControlPlane
from kubeffect.local.daemon import Daemon
from kubeffect.local.node.process import sweep
from kubeffect.store.kubernetes.client import Client
from tests.cli.programs import signal_another_thread
from tests.local.support import crash, is_running
from tests.support.waiting import eventually

LABELS = {"app.kubernetes.io/name": "kubeffect-verifier"}
OUTPUT = {"name": "OUTPUT", "value": "/dev/termination-log"}
# Prints its pid once it is deaf to SIGTERM.
STUBBORN = "trap '' TERM; echo $$$$; sleep 600"


class Rig:
    def __init__(self, plane):
        self.plane = plane
        self.client = Client.connect(plane.kubeconfig)
        self.node = Daemon(plane.directory, "node", grace=5)

    def start_node(self):
        command = [sys.executable, "-m", "kubeffect.local.node", self.plane.directory]
        self.node.ensure(command, env={**os.environ, "NODE_SECRET": "s", "KUBECONFIG": "k"})

    def create(self, plural, body, namespace="default", root="/api/v1"):
        body.setdefault("metadata", {}).setdefault("name", uuid.uuid4().hex)
        self.client.request("POST", f"{root}/namespaces/{namespace}/{plural}", body)
        return body["metadata"]["name"]

    def pods(self, query, namespace="default"):
        return list(self.client.items(f"/api/v1/namespaces/{namespace}/pods", query))

    def status(self, name):
        found = self.pods({"fieldSelector": f"metadata.name={name}"})
        return found[0]["status"] if found else None

    def state(self, name, kind):
        def reached():
            return self.status(name).get("containerStatuses", [{}])[0].get("state", {}).get(kind)

        return eventually(reached)

    def run(self, pod):
        return self.state(self.create("pods", pod), "terminated")

    def printed_pid(self, name, namespace="default"):
        log = self.plane.directory / "log" / "pods" / namespace / f"{name}.log"
        return int(eventually(lambda: log.exists() and log.read_text()))


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("node") / "with spaces")
    plane.start()
    rig = Rig(plane)
    rig.start_node()
    yield rig
    rig.node.stop()
    sweep(plane.directory)
    plane.stop()


def pod(script, *, env=(), container=None, **spec):
    main = {"name": "verifier", "image": "unused", "command": ["sh", "-c", script, "sh"]}
    main |= {"env": [OUTPUT, *env], **(container or {})}
    spec = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, **spec}
    return {"metadata": {"labels": LABELS}, "spec": {"containers": [main], **spec}}


def from_secret(name, secret, **more):
    return {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": "token", **more}}}


def test_a_job_completes_and_is_collected_with_its_pod(rig):
    job = {"spec": {"template": pod('printf verdict >"$OUTPUT"')}}
    name = rig.create("jobs", job, root="/apis/batch/v1")
    path, its_pods = f"/apis/batch/v1/namespaces/default/jobs/{name}", f"job-name={name}"
    eventually(lambda: rig.client.request("GET", path)["status"].get("succeeded"))
    [done] = rig.pods({"labelSelector": its_pods})
    assert done["status"]["containerStatuses"][0]["state"]["terminated"]["message"] == "verdict"
    expiry = {"spec": {"ttlSecondsAfterFinished": 0}}
    rig.client.request("PATCH", path, expiry, content_type="application/merge-patch+json")
    eventually(lambda: not rig.pods({"labelSelector": its_pods}))


def test_the_node_and_each_pod_say_that_it_is_a_stand_in(rig):
    name = rig.create("pods", pod("true"))
    rig.state(name, "terminated")
    [event] = rig.client.items("/api/v1/events", {"fieldSelector": f"involvedObject.name={name}"})
    [node] = rig.client.items("/api/v1/nodes")
    assert "stand-in" in event["message"]
    assert node["status"]["conditions"][0]["reason"] == "StandIn"


def test_variables_are_resolved_and_expanded_as_by_a_kubelet(rig):
    secret = rig.create("secrets", {"stringData": {"token": "$(SPACE)"}})
    env = [
        {"name": "SPACE", "value": "default"},
        from_secret("TOKEN", secret),
        from_secret("ABSENT", "nowhere", optional=True),
        {"name": "MIX", "value": "$(SPACE) $$(SPACE) $(LATER)"},
        {"name": "LATER", "value": "late"},
    ]
    container = {"args": ["$(LATER)", "$(TOKEN)"]}
    script = 'printf "%s|" "${ABSENT-unset}" "$MIX" "$@" >"$OUTPUT"'
    message = rig.run(pod(script, env=env, container=container))["message"]
    assert message == "unset|default $(SPACE) $(LATER)|late|$(SPACE)|"


def test_a_pod_inherits_nothing_but_finds_this_installations_programs(rig):
    script = '{ command -v kubeffect-verifier; echo "[$NODE_SECRET$KUBECONFIG]"; } >"$OUTPUT"'
    body = pod(script, automountServiceAccountToken=False)
    program, inherited = rig.run(body)["message"].splitlines()
    assert program.startswith(sys.prefix)
    assert inherited == "[]"


def test_paths_into_volumes_lead_to_their_files_until_the_pod_ends(rig):
    secret = rig.create("secrets", {"stringData": {"token": "secret "}})
    settings = rig.create("configmaps", {"data": {"colour": "red "}})
    annotation = {"path": "a/b.json", "fieldRef": {"fieldPath": "metadata.annotations['binding']"}}
    volumes = {
        "/in": {"downwardAPI": {"items": [annotation]}},
        "/in/secret": {"secret": {"secretName": secret}},
        "/settings": {"configMap": {"name": settings, "items": [{"key": "colour", "path": "c"}]}},
        "/both": {"projected": {"sources": [{"configMap": {"name": settings}}]}},
        "/tmp": {"emptyDir": {}},
    }
    container = {
        "volumeMounts": [{"name": f"v{n}", "mountPath": at} for n, at in enumerate(volumes)],
        "args": ["/in/secret/token", "/settings/c", "/both/colour"],
    }
    body = pod(
        'cat "$BINDING" "$@" >"$WORK" && { cat "$WORK"; echo "$NEAR"; echo "$WORK"; } >"$OUTPUT"',
        env=[
            {"name": "BINDING", "value": "/in/a/b.json"},
            {"name": "WORK", "value": "/tmp/work"},
            {"name": "NEAR", "value": "/inn"},
        ],
        container=container,
        volumes=[{"name": f"v{n}", **volume} for n, volume in enumerate(volumes.values())],
    )
    body["metadata"]["annotations"] = {"binding": "$(NEAR) é "}
    content, work = rig.run(body)["message"].splitlines()
    assert content == "$(NEAR) é secret red red /inn"
    assert work.startswith(str(rig.plane.directory))
    eventually(lambda: not os.path.lexists(work))


def test_a_long_termination_message_is_cut(rig):
    assert len(rig.run(pod('printf "%05000d" 1 >"$OUTPUT"'))["message"]) == 4096


@pytest.mark.parametrize(
    ("body", "exit_code", "reason"),
    [
        (pod("exit 3"), 3, "Error"),
        (pod("kill -KILL $$$$"), 137, "Error"),
        (pod("", container={"command": ["no-such-program"]}), 128, "StartError"),
    ],
)
def test_a_program_that_does_not_succeed_fails_its_pod(rig, body, exit_code, reason):
    ending = rig.run(body)
    assert (ending["exitCode"], ending["reason"]) == (exit_code, reason)
    assert rig.status(body["metadata"]["name"])["phase"] == "Failed"


def test_a_pod_waits_for_its_secret(rig):
    name = rig.create("pods", pod('printf "$T" >"$OUTPUT"', env=[from_secret("T", "late")]))
    waiting = {"reason": "CreateContainerConfigError", "message": 'secret "late" not found'}
    assert rig.state(name, "waiting") == waiting
    rig.create("secrets", {"metadata": {"name": "late"}, "stringData": {"token": "here"}})
    assert rig.state(name, "terminated")["message"] == "here"


@pytest.mark.parametrize(
    "body",
    [
        pod("", container={"command": None}),
        pod("true", activeDeadlineSeconds=2),
        pod("true", container={"envFrom": [{"secretRef": {"name": "all"}}]}),
        pod("true", env=[{"name": "N", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]),
        pod("true", initContainers=[{"name": "first", "image": "unused"}]),
        pod(
            "true",
            container={"volumeMounts": [{"name": "disk", "mountPath": "/disk"}]},
            volumes=[{"name": "disk", "csi": {"driver": "disks.example.com"}}],
        ),
    ],
)
def test_a_pod_that_needs_a_real_node_is_told_so(rig, body):
    assert "the stand-in node" in rig.state(rig.create("pods", body), "waiting")["message"]


def test_a_pod_for_another_kind_of_node_stays_pending(rig):
    name = rig.create("pods", pod("true", nodeSelector={"disk": "fast"}))
    [condition] = eventually(lambda: rig.status(name).get("conditions"))
    assert (rig.status(name)["phase"], condition["reason"]) == ("Pending", "Unschedulable")


def test_a_pod_that_is_no_verifier_is_not_run(rig):
    other = rig.create("pods", {**pod("true"), "metadata": {}})
    rig.run(pod("true"))
    assert "conditions" not in rig.status(other)


def test_nothing_that_a_pod_started_outlives_it(rig):
    child = int(rig.run(pod('sleep 600 & echo $! >"$OUTPUT"'))["message"])
    eventually(lambda: not is_running(child))


@pytest.mark.slow
def test_deleting_a_namespace_kills_a_pod_that_ignores_sigterm(rig):
    rig.client.request("POST", "/api/v1/namespaces", {"metadata": {"name": "brief"}})
    eventually(lambda: list(rig.client.items("/api/v1/namespaces/brief/serviceaccounts")))
    pid = rig.printed_pid(rig.create("pods", pod(STUBBORN), "brief"), "brief")
    rig.client.request("DELETE", "/api/v1/namespaces/brief")
    eventually(lambda: '"brief"' not in json.dumps(rig.client.request("GET", "/api/v1/namespaces")))
    assert not is_running(pid)


def test_a_job_fails_at_its_deadline(rig):
    job = {"spec": {"activeDeadlineSeconds": 1, "template": pod(STUBBORN)}}
    path = "/apis/batch/v1/namespaces/default/jobs/" + rig.create(
        "jobs", job, root="/apis/batch/v1"
    )

    def failure():
        conditions = rig.client.request("GET", path)["status"].get("conditions", [])
        return [condition["reason"] for condition in conditions if condition["type"] == "Failed"]

    assert eventually(failure) == ["DeadlineExceeded"]


def test_the_node_stops_whichever_thread_is_given_the_signal(rig):
    name = rig.create("pods", pod(STUBBORN))
    pid = rig.printed_pid(name)
    rig.state(name, "running")
    signal_another_thread(rig.node, signal.SIGTERM)
    eventually(lambda: rig.node.pid is None and not is_running(pid))
    rig.start_node()


def test_a_pod_left_running_by_a_killed_node_fails_and_is_not_run_again(rig):
    name = rig.create("pods", pod(STUBBORN))
    pid = rig.printed_pid(name)
    rig.state(name, "running")
    crash(rig.node)
    rig.start_node()
    assert rig.state(name, "terminated")["reason"] == "ContainerStatusUnknown"
    assert rig.status(name)["phase"] == "Failed"
    assert not is_running(pid)


def test_a_program_that_is_kept_under_tmp_runs_with_its_files(rig):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        program = Path(folder, "check")
        program.write_text('#!/bin/sh\n{ cat "$1"; echo "$PATHS"; } >"$OUTPUT"')
        program.chmod(0o755)
        Path(folder, "data").write_text("found ")
        container = {
            "command": [str(program), f"{folder}/data"],
            "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
        }
        paths = {"name": "PATHS", "value": f"{folder}:/usr/lib"}
        body = pod("", env=[paths], container=container, volumes=[{"name": "tmp", "emptyDir": {}}])
        assert rig.run(body)["message"] == f"found {folder}:/usr/lib\n"
