"""A policy that only observes cannot pass for one that protects."""

from kubeffect.checks.doctor import namespace as checks
from kubeffect.checks.doctor.results import DoctorContext
from kubeffect.store.kubernetes.store import KubernetesStore
from tests.operator.scrape import samples
from tests.operator.test_readiness import POLICIES, conditions
from tests.support.waiting import eventually


def test_kubectl_the_status_the_gauge_and_doctor_all_show_the_mode(served):
    def gauged(name):
        found = samples(served.operators[0], f"kubeffect_policies_{name}", policy="mail")
        return [sample.value for sample in found]

    def doctor():
        context = DoctorContext(KubernetesStore(served.client("viewer")), served.name)
        return [(result.status, result.message) for result in checks.policies(context)]

    served.policy("mail", mode="Observe", paused=True)
    found = conditions(served, POLICIES, "mail", "Valid")
    assert "Observe, so nothing is protected" in found["Ready"]["message"]
    assert "Paused" not in found
    header, row = served.kubectl("get", "effectpolicies", role="viewer").stdout.splitlines()
    assert row[header.index("MODE") :].startswith("Observe")
    eventually(lambda: (gauged("observing"), gauged("paused")) == ([1], []))
    ((status, message),) = doctor()
    assert (status, "would be paused" in message) == ("warning", True)

    served.policy("mail", paused=True)
    eventually(lambda: (gauged("observing"), gauged("paused")) == ([0], [1]))
    assert "Enforce" in conditions(served, POLICIES, "mail", "Valid")["Ready"]["message"]
    assert [status for status, _ in doctor()] == ["problem"]

    served.policy("mail")
    eventually(lambda: doctor()[0][1].endswith("Every policy's mode is Enforce."))


def test_an_event_does_not_pass_a_final_refusal_off_as_a_plain_failure(shop):
    key = shop.doubt(acted=False)
    shop.space.resolve(key, "FAILED", permanent=True)

    (event,) = eventually(lambda: shop.space.events(key, "Resolved"))
    assert "not tried again" in event["message"]
