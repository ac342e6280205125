"""examples/exec, with the pause image as the application's: it has no Python and no shell."""

import json

import pytest
import yaml

from tests.e2e.clusters import images
from tests.e2e.clusters.node import Node
from tests.e2e.clusters.shell import REPOSITORY
from tests.support.waiting import eventually

EXAMPLE = REPOSITORY / "examples/exec"
# That image has no programs either, so the tests bring some, and their libraries.
_SUPPLY = (
    'cd /kubeffect; mkdir tools; for p in env sleep dash; do cp "`command -v $p`" tools; done; '
    "cp -r .kubeffect-runtime/lib tools/lib; cp tools/lib/ld-* tools/loader"
)
LOAD = ("/kubeffect/tools/loader", "--library-path", "/kubeffect/tools/lib")
ENV = (*LOAD, "/kubeffect/tools/env")
SLEEP = (*LOAD, "/kubeffect/tools/sleep")
SHELL = (*LOAD, "/kubeffect/tools/dash", "-c")


@pytest.fixture
def cronjob(site):
    """The example, with only its images and its program replaced."""
    site.kubectl("apply", "--filename", EXAMPLE / "access.yaml")
    bare = images.PAUSE if isinstance(site.cluster, Node) else "registry.k8s.io/pause:3.10"

    def create(*program, change=lambda job, pod: None, **spec):
        manifest = yaml.safe_load((EXAMPLE / "cronjob.yaml").read_text())
        job = manifest["spec"]["jobTemplate"]["spec"]
        pod = job["template"]["spec"]
        (init,), (main,) = pod["initContainers"], pod["containers"]
        init["image"] = site.image
        main |= {"image": bare, "args": list(program)}
        supply = {"name": "tools", "command": ["sh", "-ec", _SUPPLY], "args": []}
        pod["initContainers"].append(init | supply)
        change(job, pod)
        manifest["spec"] |= {"suspend": True} | spec
        site.kubectl("create", "--filename=-", stdin=json.dumps(manifest))

    return create


def start(site, name):
    site.kubectl("create", "job", name, "--from=cronjob/report")


def ending(site, name):
    def conditions():
        (job,) = (job for job in site.jobs() if job["metadata"]["name"] == name)
        found = job["status"].get("conditions", [])
        return next((c["reason"] for c in found if c["type"] in ("Complete", "Failed")), None)

    return eventually(conditions, 240)


def test_of_two_pods_for_one_slot_one_runs_the_command_in_an_untouched_environment(site, cronjob):
    def doubled(job, pod):
        job |= {"parallelism": 2, "completions": 2}
        (main,) = pod["containers"]
        main["env"] += [
            {"name": name, "value": "/app"} for name in ("PYTHONHOME", "LD_LIBRARY_PATH")
        ]
        pod["containers"].append(main | {"name": "plain", "command": ENV, "args": []})

    cronjob(*ENV, change=doubled, schedule="* * * * *", suspend=False)
    slot = eventually(site.jobs, 120)[0]["metadata"]["name"]
    site.kubectl("patch", "cronjob/report", "--patch", '{"spec": {"suspend": true}}')

    assert ending(site, slot) == "CompletionsReached"
    refused, ran = sorted(site.pods(slot), key=lambda pod: "SLOT=" in site.logs(pod))
    assert "has already happened" in site.logs(refused)
    attempt = site.effect(f"report:{slot}")["spec"]["attempt"]
    assert attempt["arguments"] == {"slot": slot}
    assert set(site.logs(ran).splitlines()) == {
        *site.kubectl("logs", ran, "--container=plain").stdout.splitlines(),
        "KUBEFFECT_ATTEMPT=1",
        f"KUBEFFECT_ATTEMPT_ID={attempt['id']}",
        f"KUBEFFECT_IDEMPOTENCY_KEY={attempt['idempotencyKey']}",
    }


def test_the_failure_policy_retries_what_did_nothing_and_ends_the_job_at_a_doubt(site, cronjob):
    def vouching(job, pod):
        pod["containers"][0]["command"].insert(-1, "--not-executed-exit-codes=100")

    cronjob(*SHELL, "[ $KUBEFFECT_ATTEMPT = 1 ] && exit 100; exit 1", change=vouching)
    start(site, "slot")

    assert ending(site, "slot") == "PodFailurePolicy"
    assert len(site.pods("slot")) == 2
    assert site.effect("report:slot")["spec"]["attempt"]["number"] == 2
    assert site.status("report:slot")["state"] == "AMBIGUOUS"


def test_a_deleted_pod_leaves_a_doubt_although_its_command_exits_0(site, cronjob):
    cronjob(*SHELL, f"trap 'exit 0' TERM; echo sending; {' '.join(SLEEP)} 600")
    start(site, "slot")
    (pod,) = eventually(lambda: site.pods("slot"))
    eventually(lambda: "sending" in site.logs(pod), 180)

    site.kubectl("delete", "pod", pod)

    assert ending(site, "slot") == "PodFailurePolicy"
    assert site.status("report:slot")["history"][-1]["message"] == "ExitCode0AfterSIGTERM"
