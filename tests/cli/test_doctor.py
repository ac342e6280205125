import http.client
import json
import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from kubeffect import LedgerUnavailable
from kubeffect.api.batching import JobsStatus
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.checks.doctor import cluster as checks
from kubeffect.checks.doctor.results import DoctorContext
from kubeffect.concurrency import ticks
from kubeffect.core.diagnostics import readiness
from kubeffect.local.cluster import LocalCluster
from kubeffect.local.daemon import LOOPBACK
from kubeffect.manifests import admission
from kubeffect.manifests.install import install
from kubeffect.store.kubernetes import heartbeat
from kubeffect.store.kubernetes.client import MERGE_PATCH
from kubeffect.store.kubernetes.store import KubernetesStore
from tests.resources.by_hand import EffectWriter
from tests.support.provider import send
from tests.support.space import Space
from tests.support.waiting import eventually

BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/effectpolicies.kubeffect.io"


def doctor(space, *flags, role=None):
    """Each check's last result."""
    done = space.kubeffect("doctor", "-o", "json", *flags, role=role, check=False)
    results = json.loads(done.stdout)
    problems = [result for result in results if result["status"] == "problem"]
    assert done.returncode == bool(problems)
    assert all(result["fix"] for result in problems)
    return {each["check"]: f"{each['status']}: {each['message']}" for each in results}


def results(space, check, role=None):
    done = space.kubeffect("doctor", "-o", "json", role=role, check=False)
    return [each for each in json.loads(done.stdout) if each["check"] == check]


def those(status, found):
    return {check for check, result in found.items() if result.startswith(status)}


def is_looked_at(space, namespace):
    return KubernetesStore(space.admin).get(EffectPolicy, namespace, "default").status.conditions


def test_it_shows_why_a_verifiers_checks_wait(space, provider):
    space.policy()
    stored = EffectVerifier.model_validate(space.verifier(provider))
    later = "2100-01-01T00:00:00Z"
    backoff = {"until": later, "generation": 1, "cause": "It got a 401."}
    jobs = JobsStatus.model_validate({"retryAfter": later, "backoff": backoff, "refusal": "Quota."})
    held_up = stored.replace(status=stored.status.replace(jobs=jobs))
    status = readiness.status_of(held_up, [], datetime.now(UTC)).to_dict()
    path = f"{space.path('effectverifiers', 'refunds')}/status"
    space.admin.request("PATCH", path, {"status": status}, content_type=MERGE_PATCH)

    found = [each for each in results(space, "Policies") if "refunds" in each["message"]]

    assert [(each["status"], each["message"].split()[-1]) for each in found] == [
        ("problem", "Quota."),
        ("warning", f"{later}."),
        ("problem", "401."),
    ]


@pytest.mark.slow
def test_a_fresh_cluster_is_well_until_its_rules_are_weakened(tmp_path):
    cluster = LocalCluster(tmp_path / "cluster")
    cluster.up()
    try:
        with closing(Space(cluster, tmp_path)) as space:
            eventually(lambda: is_looked_at(space, "default"))
            eventually(lambda: heartbeat.read(space.admin, "default"))
            fresh = doctor(space, "-n", "default")
            assert those("ok", fresh) == set(fresh), fresh
            everywhere = json.loads(space.kubeffect("doctor", "-A", "-o", "json").stdout)
            assert {each.get("namespace") for each in everywhere} == {None, "default"}

            EffectWriter(space).stored("AMBIGUOUS")
            warn = {"spec": {"validationActions": ["Warn"]}}
            space.admin.request(
                "PATCH", f"{BINDINGS}/{admission.NAME}", warn, content_type=MERGE_PATCH
            )
            crd = space.admin.request("GET", CRD)
            schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
            del schema["properties"]["spec"]["properties"]["retain"]["description"]
            space.admin.request("PUT", CRD, crd)

            eventually(lambda: "Admission" in those("problem", doctor(space, role="resolver")))
            assert those("problem", doctor(space)) == {"Admission", "CRDs", "Policies"}
            assert len(list(space.admin.items(space.path("effects")))) == 1

            # What got in meanwhile can never be written again once the policy is back.
            # Its owner must exist, or the garbage collector may delete it first.
            uid = space.admin.request("GET", f"/api/v1/namespaces/{space.name}")["metadata"]["uid"]
            owner = {"apiVersion": "v1", "kind": "Namespace", "name": space.name, "uid": uid}
            owned = EffectWriter(space).stored("AMBIGUOUS", {"metadata.ownerReferences": [owner]})
            install(space.admin.target)
            (stuck,) = results(space, "Records", role="resolver")
            assert stuck["status"] == "problem"
            assert f"{space.name}/{owned['metadata']['name']}" in stuck["message"]
            assert "may have no metadata.ownerReferences" in stuck["message"]
    finally:
        cluster.down()


@pytest.mark.slow
def test_what_a_role_may_not_see_is_not_checked_and_a_dead_operator_is_noticed(space):
    space.policy(verification={"verifier": "missing"})
    EffectWriter(space).stored("AMBIGUOUS")
    assert doctor(space, role="viewer")["Operator"].startswith("problem: None has served")
    operator = space.start_operator("--watch-timeout=24", "--capacity=1")
    eventually(lambda: is_looked_at(space, space.name))

    found = doctor(space, role="resolver")
    assert those("ok", found) == {
        "Version",
        "Admission",
        "Operator",
        "Permissions",
        "Clock",
        "Records",
    }
    assert those("problem", found) == {"Policies", "Capacity"}
    assert "can act as: viewer, resolver." in found["Permissions"]

    operator.kill()
    store = KubernetesStore(space.admin)
    eventually(
        lambda: (beat := heartbeat.read(space.admin, space.name)).at + beat.lasts < store.now()
    )
    found = doctor(space, role="viewer")
    assert found["Operator"].startswith("problem: It last reported")
    assert those("not checked", found) == {"CRDs", "Admission", "Storage", "Records"}
    assert those("problem", doctor(space, role="nobody")) == {"Permissions"}


@pytest.mark.parametrize(("minutes", "side"), [(5, "behind"), (-5, "ahead of")])
def test_a_wrong_clock_is_a_problem(space, minutes, side):
    store = KubernetesStore(space.admin)
    store.user()
    date = format_datetime(store.now() + timedelta(minutes=minutes), usegmt=True)
    store.client.clock.observe_date(date, ticks(), ticks())

    (result,) = checks.clock(DoctorContext(store, space.name))
    assert (result.status, side in result.message) == ("problem", True)


def test_a_record_that_cannot_be_read_is_named_whatever_its_state(space):
    writer = EffectWriter(space)
    writer.stored("AMBIGUOUS")
    # Go has a year 0, and Python does not.
    broken = [
        writer.stored(state, {"status.leaseExpiresAt": "0000-01-01T00:00:00Z"})["metadata"]["name"]
        for state in ("AMBIGUOUS", "COMMITTED")
    ]

    found = [each for each in results(space, "Records", "viewer") if each["status"] == "problem"]

    assert [each["message"] for each in found] == [
        f"This release cannot read status.leaseExpiresAt of the Effect {space.name}/{name}."
        for name in sorted(broken)
    ]


def test_a_time_that_another_client_spelled_is_no_problem_and_nothing_is_written(space):
    stored = EffectWriter(space).stored(
        "EXECUTING", {"status.leaseExpiresAt": "2030-01-01T00:00:00.123Z"}
    )

    assert [each["status"] for each in results(space, "Records", "resolver")] == ["ok"]
    assert list(space.admin.items(space.path("effects"))) == [stored]


def set_nospace_alarm(cluster, action):
    """What etcd does by itself at its quota."""
    pki = cluster.directory / "pki"
    tls = ssl.create_default_context(cafile=pki / "etcd-ca.crt")
    tls.load_cert_chain(pki / "etcd.crt", pki / "etcd.key")
    port = cluster.control_plane.etcd.port()
    with closing(http.client.HTTPSConnection(LOOPBACK, port, context=tls)) as etcd:
        etcd.request("POST", "/v3/maintenance/status", "{}")
        member = json.load(etcd.getresponse())["header"]["member_id"]
        alarm = {"action": action, "memberID": member, "alarm": "NOSPACE"}
        etcd.request("POST", "/v3/maintenance/alarm", json.dumps(alarm))
        assert json.load(etcd.getresponse())["alarms"]


@pytest.mark.slow
def test_a_full_etcd_is_named_by_doctor_and_by_a_call(tmp_path, provider):
    cluster = LocalCluster(tmp_path / "cluster")
    cluster.up(operator=False)
    try:
        with closing(Space(cluster, tmp_path)) as space:
            space.policy()
            ledger = space.ledger(timeout=3)
            space.kubeconfig("nobody"), space.kubeconfig("viewer")
            space.kubectl(
                "create",
                "rolebinding",
                "team",
                "--clusterrole=admin",
                "--user",
                space.user("nobody"),
            )
            eventually(lambda: doctor(space, role="nobody").get("Storage", "").startswith("ok"))

            def pay(payment):
                return ledger.call("pay", send, key=payment, args=(provider.url, payment))

            paid = pay("before")
            set_nospace_alarm(cluster, "ACTIVATE")

            with pytest.raises(LedgerUnavailable, match="etcd is full") as refused:
                pay("during")
            assert refused.value.reason == "StorageFull"
            assert (pay("before"), provider.count("during")) == (paid, 0)
            for role in (None, "nobody"):
                assert doctor(space, role=role)["Storage"].startswith("problem: etcd is full")
            assert doctor(space, role="viewer")["Storage"].startswith("not checked")

            set_nospace_alarm(cluster, "DEACTIVATE")
            assert doctor(space)["Storage"].startswith("ok")
            pay("during")
            assert provider.count("during") == 1
    finally:
        cluster.down()
