import pytest

import kubeffect
from tests.support.waiting import eventually


def rejection(shop, key, outcome, **fields):
    before = shop.space.status(key)
    after = shop.space.resolve(key, outcome, **fields)
    assert (after["state"], after["history"]) == (before["state"], before["history"])
    return shop.condition(key, "ResolutionRejected")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"attempt": 2}, "AnotherAttempt"),
        ({"seen": 1}, "EvidenceNotSeen"),
        ({"result": "not JSON"}, "InvalidResult"),
    ],
)
def test_a_rejection_is_visible_until_a_resolution_is_recorded(shop, served, fields, reason):
    key = shop.doubt()
    assert rejection(shop, key, "COMMITTED", **fields) == reason
    assert served.user("resolver") in shop.event(key, "ResolutionRejected")["message"]
    served.resolve(key, "COMMITTED")
    shop.assert_resolved_once(key)


def test_a_live_lease_and_a_settled_effect_are_not_resolved(shop):
    with shop.paused() as key:
        assert rejection(shop, key, "FAILED") == "LeaseLive"
    assert rejection(shop, key, "FAILED") == "AlreadySettled"
    eventually(lambda: len(shop.space.events(key, "ResolutionRejected")) == 2)


def test_a_patch_amends_a_settled_effect_only_with_what_is_new_and_can_be_stored(shop, served):
    paid, declined = shop.committed(), shop.doubt(acted=False)
    served.resolve(declined, "FAILED")

    assert served.resolve(paid, "COMMITTED", result="1")["result"] == "1"
    assert served.resolve(declined, "FAILED", permanent=True)["history"][-1]["permanent"]

    assert rejection(shop, paid, "COMMITTED", result=" 1") == "AlreadySettled"
    assert rejection(shop, declined, "FAILED", permanent=True) == "AlreadySettled"
    shop.policy(storeResult=False)
    assert rejection(shop, paid, "COMMITTED", result="true") == "ResultNotStored"
    assert served.status(paid)["result"] == "1"


def test_nobody_overrules_a_late_success_that_they_have_not_seen(shop, served):
    with shop.paused(lapsed=True) as key:
        shop.give_up_on(key)
        seen = len(served.status(key)["history"])
    assert rejection(shop, key, "FAILED") == "EvidenceNotSeen"
    assert rejection(shop, key, "FAILED", seen=seen) == "EvidenceNotSeen"
    served.resolve(key, "AMBIGUOUS", seen=seen + 1)
    assert shop.state(key) == ("AMBIGUOUS", "Conflict")
    shop.assert_refused(key)


def test_a_resolution_of_an_earlier_attempt_settles_nothing(shop, served):
    key = shop.doubt(acted=False)
    served.resolve(key, "FAILED")
    with shop.paused(key):
        assert rejection(shop, key, "FAILED") == "AnotherAttempt"
        served.resolve(key, "COMMITTED")
        assert shop.state(key) == ("EXECUTING", "Conflict")
    assert shop.state(key) == ("COMMITTED", "Conflict")


def test_cannot_tell_clears_attention_and_keeps_the_key_blocked(shop, served):
    with shop.paused(lapsed=True) as lapsed:
        for key, state in ((shop.doubt(), "AMBIGUOUS"), (lapsed, "EXECUTING")):
            served.resolve(key, "AMBIGUOUS")
            assert "as AMBIGUOUS" in shop.event(key, "Resolved")["message"]
            assert shop.state(key) == (state, None)
            shop.assert_refused(key)
            assert served.resolve(key, "COMMITTED")["state"] == "COMMITTED"


@pytest.mark.slow
def test_a_full_history_keeps_room_for_a_decision(shop, served):
    key = shop.doubt()
    while not shop.condition(key, "ResolutionRejected"):
        served.resolve(key, "AMBIGUOUS")
    assert shop.condition(key, "ResolutionRejected") == "HistoryFull"
    assert served.reconcile(key)["reason"] == "HistoryFull"
    assert served.resolve(key, "COMMITTED")["state"] == "COMMITTED"


def test_a_result_is_replayed_unless_the_policy_stores_none(shop, served):
    kept, dropped = shop.doubt(), shop.doubt()
    served.resolve(kept, "COMMITTED", result='{"id": "re_9"}')
    assert shop.call(kept) == {"id": "re_9"}
    shop.policy(storeResult=False)
    served.resolve(dropped, "COMMITTED", result='{"id": "re_9"}')
    assert "re_9" not in str(served.effect(dropped))
    with pytest.raises(kubeffect.AlreadyCommitted):
        shop.call(dropped)


@pytest.mark.parametrize("asked", [False, True])
def test_the_idempotency_key_changes_only_when_asked(shop, served, asked):
    key = shop.doubt(acted=False)
    first = served.effect(key)["spec"]["attempt"]["idempotencyKey"]
    served.resolve(key, "FAILED", newIdempotencyKey=asked)
    shop.call(key)
    assert (served.effect(key)["spec"]["attempt"]["idempotencyKey"] != first) == asked
