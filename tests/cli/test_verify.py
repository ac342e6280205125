import json
import secrets
import signal
import subprocess
from contextlib import closing

import pytest

from kubeffect.checks.verify.promises import PROMISES
from kubeffect.local.cluster import LocalCluster
from kubeffect.manifests import admission
from kubeffect.manifests.install import install
from tests.cli.programs import started
from tests.docs.pages import read
from tests.resources.by_hand import OWNER, EffectWriter
from tests.support.operator import Operator
from tests.support.space import RBAC, Space
from tests.support.waiting import eventually

NAMESPACES = "/api/v1/namespaces"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/effects.kubeffect.io"
ALL = set(range(1, 11))


@pytest.fixture
def name():
    return f"v-{secrets.token_hex(4)}"


@pytest.fixture(scope="module")
def spare(tmp_path_factory):
    """A namespace in a cluster whose rules may be taken away."""
    directory = tmp_path_factory.mktemp("verify")
    cluster = LocalCluster(directory / "cluster")
    cluster.up(operator=False)
    with closing(Space(cluster, directory)) as space:
        yield space
    cluster.down()


class VerifyRun:
    def __init__(self, space, name, *flags, role=None):
        flags = ("--scratch", name, "-o", "json", *flags)
        done = space.kubeffect("verify", *flags, role=role, check=False)
        assert "Traceback" not in done.stderr, done.stderr
        self.code, self.rows = done.returncode, dict(enumerate(json.loads(done.stdout), 1))
        assert phase(space, name) != "Active"

    def those(self, status):
        return {number for number, row in self.rows.items() if row["status"] == status}

    def why(self, number):
        return self.rows[number]["message"]


def phase(space, name):
    found = list(space.admin.items(NAMESPACES, {"fieldSelector": f"metadata.name={name}"}))
    return found[0]["status"]["phase"] if found else None


def served_report(space, name, *flags, role=None):
    log = space.directory / "operator.log"
    operator = Operator(space.cluster.operator_kubeconfig, name, log, flags)
    try:
        operator.wait_until_ready()
        return VerifyRun(space, name, role=role)
    finally:
        operator.kill()


def test_the_rows_are_the_promises_of_the_manual():
    for number, promise in enumerate(PROMISES, 1):
        assert f"| {number} | {promise} |" in read("docs/concepts/guarantees.md")


def test_every_promise_holds_on_a_sound_cluster(space, name):
    report = served_report(space, name)
    assert (report.code, report.those("held")) == (0, ALL), report.rows


@pytest.mark.slow
def test_without_an_image_no_verifier_is_checked_and_the_namespace_goes(space, name):
    report = served_report(space, name, "--verifier-image=")
    assert (report.code, report.those("not checked")) == (0, {5, 7, 8}), report.rows
    assert "--verifier-image" in report.why(8)
    eventually(lambda: phase(space, name) is None, 120)


@pytest.mark.slow
def test_a_user_who_may_not_impersonate_checks_what_they_can(spare, name):
    install(spare.admin.target)
    rules = [
        {"apiGroups": [""], "resources": ["namespaces", "configmaps"], "verbs": ["*"]},
        {"apiGroups": ["kubeffect.io", "coordination.k8s.io"], "resources": ["*"], "verbs": ["*"]},
    ]
    role = {"metadata": {"name": name}, "rules": rules}
    spare.admin.request("POST", f"{RBAC}/clusterroles", role)
    binding = ("clusterrolebinding", name, "--clusterrole", name, "--user", spare.user("nobody"))
    spare.kubectl("create", *binding)

    report = served_report(spare, name, role="nobody")
    assert (report.code, report.those("not checked")) == (0, {2, 5, 10}), report.rows
    assert all("impersonate" in report.why(number) for number in (2, 5, 10))


@pytest.mark.slow
def test_it_fails_when_the_admission_policy_is_removed(spare, name):
    install(spare.admin.target)
    writer = EffectWriter(spare)
    effect = writer.stored("COMMITTED")
    spare.admin.request("DELETE", f"{POLICIES}/{admission.NAME}")
    eventually(lambda: not writer.refusal(None, effect, {"metadata.ownerReferences": [OWNER]}))

    report = VerifyRun(spare, name, "--timeout=1")

    assert (report.code, report.those("broken")) == (1, {5, 10}), report.rows
    assert "lets a worker forge evidence" in report.why(5)
    assert report.why(10) == (
        "It accepts a resolution under another's name, an owner reference, deleting a doubt, "
        "a resolution by a worker, a report on another's attempt."
    )
    assert report.those("not checked") == {6, 7, 8}
    assert "no operator serves" in report.why(6)


@pytest.mark.slow
def test_it_fails_when_the_rules_of_the_crd_are_removed(spare, name):
    install(spare.admin.target)
    writer = EffectWriter(spare)
    effect = writer.stored("COMMITTED")
    crd = json.loads(
        json.dumps(spare.admin.request("GET", CRD)),
        object_hook=lambda node: {k: v for k, v in node.items() if k != "x-kubernetes-validations"},
    )
    spare.admin.request("PUT", CRD, crd)
    eventually(lambda: not writer.refusal(None, effect, {"spec.key": "another"}))

    report = VerifyRun(spare, name, "--timeout=1")

    assert (report.code, report.those("broken")) == (1, {4, 5, 9, 10}), report.rows
    assert report.why(10) == "It accepts a state set by hand, a changed key."


def test_checking_nothing_is_a_failure(space, name):
    report = VerifyRun(space, name, role="executor")
    assert (report.code, report.those("not checked")) == (1, ALL)
    assert "You may not create namespaces" in report.why(1)


def test_a_namespace_that_exists_is_left_alone(space):
    done = space.kubeffect("verify", "--scratch", space.name, check=False)
    assert (done.returncode, "give --scratch a new name" in done.stderr) == (1, True)
    assert phase(space, space.name) == "Active"
    assert not list(space.admin.items(space.path("effectpolicies")))


@pytest.mark.parametrize(
    "ending", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)]
)
def test_an_interrupted_run_deletes_its_namespace(space, name, ending):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started("verify", "--scratch", name, env=space.environment(None), **pipes) as process:
        assert b"held         One at a time." in process.stdout.readline()
        process.send_signal(ending)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == 1
    assert phase(space, name) != "Active"
