"""The built-in `view` role reads Events, so they hold nothing of a call's data."""

import pytest

import kubeffect
from tests.support.waiting import eventually

QUOTES_ITS_BINDING = """
import json, os
binding = json.load(open(os.environ["KUBEFFECT_BINDING"]))
data = {"evidence": binding["arguments"], "result": binding["arguments"]}
answer = {"attemptId": binding["attemptId"], "observed": "present", **data}
json.dump(answer, open(os.environ["KUBEFFECT_OUTPUT"], "w"))
"""


def test_no_event_quotes_an_argument_a_result_or_a_verifiers_evidence(served):
    def fail(token, error):
        raise error(token)

    def call(key, error, token="hunter2"):
        ledger.call("pay", lambda token: fail(token, error), key=key, args=[token])

    pod = {"image": "python", "command": ["python3", "-c", QUOTES_ITS_BINDING]}
    served.apply("EffectVerifier", "own", {"strength": "IndependentSystem", "pod": pod})
    rules = [{"when": "size(args.token) > 7", "decision": "Deny"}, {"decision": "Allow"}]
    served.policy(record=["token"], rules=rules, verification={"verifier": "own"})
    ledger = served.ledger()
    for key, error in {
        "checked": OSError,
        "resolved": OSError,
        "no": kubeffect.NotExecuted,
    }.items():
        with pytest.raises(error):
            call(key, error)
    with pytest.raises(kubeffect.PolicyDenied):
        call("denied", OSError, "hunter2!")

    assert "hunter2" in served.reconcile("checked")["message"]
    served.resolve("resolved", "COMMITTED", result='"hunter2"', reason="hunter2")
    served.resolve("no", "COMMITTED", result='"hunter2"', reason="hunter2")

    expected = {"checked": "Confirmed", "resolved": "Resolved", "no": "Conflict"}
    eventually(lambda: all(served.events(key, reason) for key, reason in expected.items()))
    events = served.kubectl("get", "events", "-o", "yaml").stdout
    assert "PolicyDenied" in events
    assert "hunter2" not in events
