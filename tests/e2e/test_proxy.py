"""examples/proxy's manifests. The node has no image of Node, so a Python program is the caller."""

import json

import pytest
import yaml

from examples.proxy.local.billing import copy_for, secret
from tests.docs.pages import blocks, read, section
from tests.support.waiting import eventually

ORDER, KEY = "1042", "charge:1042"
GUIDE, INBOUND = "docs/guides/proxy.md", "In front of your own API"
_STRIPE_PORT = 8081
_CONNECT = "import socket; socket.create_connection(('127.0.0.1', {}))"
_POST = """
import httpx
for token in ("a guess", "of-the-ingress"):
    headers = {{"Kubeffect-Token": token, "X-Tenant": "acme", "Idempotency-Key": "1"}}
    print(httpx.post("{}", json={{}}, headers=headers, timeout=120).status_code)
"""


class Example:
    def __init__(self, site):
        self.site, self._home = site, site.directory / "example"
        address = site.serve("stripe", "python3", "stripe_api.py", str(_STRIPE_PORT))
        copy_for(f"http://{address}:{_STRIPE_PORT}", self._home)
        site.kubectl(*secret())

    def stripe(self, **order):
        return self.site.post("stripe", **order)

    def start(self, fault, verifier=None, **pod_fields):
        """Only the images, the program and its volume are replaced. Gives the pod's name."""
        self.stripe(faults={ORDER: fault})
        objects = list(yaml.safe_load_all(self.site.kubectl("kustomize", self._home).stdout))
        specs = {each["kind"]: each.get("spec") for each in objects}
        specs["EffectVerifier"] |= verifier or {}
        pod = specs["Job"]["template"]["spec"]
        pod |= pod_fields
        for container in (*pod["initContainers"], *pod["containers"]):
            container["image"] = self.site.image
        pod["containers"][0]["command"] = ["python3", "/orders/billing.py", ORDER]
        pod["volumes"][-1] = {"name": "orders", "configMap": {"name": "programs"}}
        self.site.kubectl("apply", "--filename=-", stdin=yaml.safe_dump_all(objects))
        eventually(lambda: self.stripe()["requests"], 180)
        (name,) = self.site.pods("billing")
        return name

    def finished(self, pod):
        """What the program printed, and the status of the proxy's container."""
        self.site.kubectl("wait", "job/billing", "--for=condition=Complete", "--timeout=180s")
        status = json.loads(self.site.kubectl("get", "pod", pod, "--output=json").stdout)["status"]
        (proxy,) = (each for each in status["initContainerStatuses"] if each["name"] == "proxy")
        return self.site.logs(pod).split(), proxy


@pytest.fixture
def example(site):
    return Example(site)


def test_a_lost_reply_is_charged_once_and_the_jobs_pod_completes(example):
    printed, proxy = example.finished(example.start("lose reply"))

    # The first request found the proxy listening, and the bundle gave the ready work.
    assert printed == ["502", "424", "Committed", "208"]
    assert example.stripe()["requests"] == [ORDER]
    assert (proxy["restartCount"], proxy["state"]["terminated"]["exitCode"]) == (0, 0)
    assert example.site.status(KEY)["ready"]["acknowledged"]


def test_a_killed_sidecar_is_seen_to_be_gone_so_that_an_absence_is_final(example):
    site = example.site
    # Process 1 cannot be killed from inside. Unlike Stripe, the stand-in can promise a window.
    pod = example.start("stall", {"absenceIsFinalAfter": "2s"}, shareProcessNamespace=True)
    worker = site.effect(KEY)["spec"]["attempt"]["worker"]
    assert (worker["container"]["pod"], worker["container"]["name"]) == (pod, "proxy")
    # A repeat could see for itself that the process has ended, so the program is held still.
    # Exits are dated to the second, hence the pause.
    program = site.execute(pod, "sh", "-c", "sleep 1; cat /dev/shm/pid").stdout.strip()

    site.execute(
        pod, "sh", "-c", 'kill -STOP "$1"; kill -KILL "$2"', "-", program, str(worker["pid"])
    )

    eventually(lambda: site.status(KEY)["state"] == "FAILED", 180)
    status = site.status(KEY)
    assert status["workerGone"]["reason"] == "ContainerExited"
    assert status["history"][-1]["reason"] == "FinallyAbsent"
    assert example.stripe()["payments"] == []

    site.execute(pod, "sh", "-c", 'kill -CONT "$1"', "-", program)

    printed, proxy = example.finished(pod)
    assert (printed[-1], proxy["restartCount"]) == ("200", 1)
    assert len(example.stripe()["payments"]) == 1


def test_a_pod_that_is_deleted_in_mid_request_records_the_true_outcome(example):
    site, pod = example.site, example.start("hold reply")

    site.kubectl("delete", "pod", pod, "--wait=false")

    def is_stopping():
        probe = "import socket; exit(socket.socket().connect_ex(('127.0.0.1', 8080)) == 0)"
        command = ("exec", pod, "--container=proxy", "--", "python3", "-c", probe)
        return site.kubectl(*command, check=False).returncode == 0

    eventually(is_stopping)
    example.stripe(release=True)

    eventually(lambda: site.status(KEY)["state"] == "COMMITTED")
    assert site.status(KEY)["history"][-1]["reason"] == "Returned"
    site.kubectl("wait", "job/billing", "--for=condition=Complete", "--timeout=180s")
    assert example.stripe()["requests"] == [ORDER]


def test_the_guides_inbound_pod_needs_its_token_and_stops_the_proxy_before_the_api(site):
    config, quoted = map(yaml.safe_load, blocks(section(read(GUIDE), INBOUND), "yaml"))
    site.policy()
    site.create("ConfigMap", "orders-proxy", data={"proxy.yaml": yaml.safe_dump(config)})
    site.create("Secret", "orders-proxy", stringData={"token": "of-the-ingress"})
    probe = {"exec": {"command": ["python3", "-c", _CONNECT.format(3000)]}, "timeoutSeconds": 5}
    pod = site.pod_spec("python3", "orders_api.py", role="executor", startupProbe=probe)
    (api,), (proxy,) = quoted["initContainers"], quoted["containers"]
    (ours,) = pod["containers"]
    pod |= quoted | {
        "volumes": pod["volumes"] + quoted["volumes"],
        "initContainers": [api | ours | {"name": "api"}],
        "containers": [proxy | {name: ours[name] for name in ("image", "securityContext")}],
    }
    site.create("Pod", "orders", spec=pod)
    site.kubectl("wait", "pod/orders", "--for=condition=Ready", "--timeout=180s")
    address = site.kubectl("get", "pod", "orders", "--output=jsonpath={.status.podIP}").stdout
    post = _POST.format(f"http://{address}:8080/orders")
    site.create("Pod", "ingress", spec=site.pod_spec("python3", "-c", post))
    eventually(lambda: site.status("order:acme:1").get("state") == "EXECUTING", 120)

    site.kubectl("delete", "pod", "orders", "--timeout=80s")

    eventually(lambda: site.logs("ingress").split() == ["401", "201"])
    assert site.status("order:acme:1")["state"] == "COMMITTED"
