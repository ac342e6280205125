"""The two writes of an ordinary call skip the admission checks, whatever options it has."""

import pytest

import kubeffect
from kubeffect import LedgerUnavailable, NotExecuted
from kubeffect.manifests.admission import admission_policy
from tests.library.shop import new_key, raises
from tests.support.waiting import eventually

ADMISSION = "/apis/admissionregistration.k8s.io/v1"
PLURALS = ("validatingadmissionpolicies", "validatingadmissionpolicybindings")


@pytest.fixture
def ledger(space):
    """Of a namespace that refuses every write that is not routine."""
    policy, binding = admission_policy()
    policy["spec"] |= {"variables": [], "validations": [{"expression": "false"}]}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": space.name}}
    binding["spec"] |= {"policyName": space.name, "matchResources": {"namespaceSelector": selector}}
    for plural, part in zip(PLURALS, (policy, binding), strict=True):
        space.admin.request(
            "POST", f"{ADMISSION}/{plural}", part | {"metadata": {"name": space.name}}
        )
    space.policy("held", actions=["held"], rules=[{"decision": "RequireApproval"}])
    ledger = space.ledger()

    def refuses_a_request():
        with pytest.raises(kubeffect.EffectError) as refused:
            ledger.call("held", raises(NotExecuted()), key=new_key())
        return isinstance(refused.value, LedgerUnavailable)

    eventually(refuses_a_request)
    yield ledger
    for plural in PLURALS:
        space.admin.request("DELETE", f"{ADMISSION}/{plural}/{space.name}")


def test_a_call_with_a_context_a_mark_and_an_adopted_key_is_routine(space, ledger):
    space.policy(mode="Observe", rules=[{"decision": "Deny"}], record=["order"])

    @ledger.protect("charge", key="{order}", idempotency_key="charge-{order}")
    def charge(order: str) -> str:
        return "ch_1"

    with kubeffect.context(agent="shop"):
        charge("o1")

    effect = space.effect("o1")
    assert {"context", "wouldRefuse", "fullArguments"} <= effect["spec"]["attempt"].keys()
    assert effect["spec"]["attempt"]["idempotencyKey"] == "charge-o1"
    assert effect["status"]["state"] == "COMMITTED"
