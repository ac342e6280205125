"""What a refusal says to do next."""

import pytest

from kubeffect import AlreadyCommitted, AmbiguousEffect, ArgumentsMismatch
from tests.library.shop import new_key, raises


def test_a_mismatch_names_the_recorded_argument_and_never_its_value_or_another_key(shop):
    shop.action = new_key()
    shop.space.policy(shop.action, actions=[shop.action], record=["event"])

    def deliver(attempts, signature="s"):
        event = {"id": 1, "delivery": {"attempts": attempts}}
        arguments = {"event": event, "signature": signature}
        shop.ledger.call(shop.action, lambda **_: None, key=shop.key, kwargs=arguments)

    deliver(["first"])
    with pytest.raises(ArgumentsMismatch, match=r"event\.delivery\.attempts` differs") as recorded:
        deliver(["second"])
    with pytest.raises(ArgumentsMismatch, match="not known") as unrecorded:
        deliver(["first"], signature="other")
    for text in str(recorded.value), str(unrecorded.value):
        assert "ignore=" in text
        assert not any(words in text for words in ("second", "new key", "different key"))


@pytest.mark.parametrize("other", [{"id": 1}, {"id": 1, "note": None}, None])
def test_a_mismatch_names_a_recorded_argument_that_only_one_call_has(shop, other):
    shop.action = new_key()
    shop.space.policy(shop.action, actions=[shop.action], record=["event"])

    def deliver(key, event):
        shop.ledger.call(shop.action, lambda event: None, key=key, args=(event,))

    path = "event.note" if other else "event"
    for events in [{"id": 1, "note": "x"}, other], [other, {"id": 1, "note": "x"}]:
        deliver(key := new_key(), events[0])
        with pytest.raises(ArgumentsMismatch, match=f"argument `{path}` differs"):
            deliver(key, events[1])


def test_a_mismatch_blames_no_argument_that_the_policy_has_only_begun_to_record(shop):
    shop.action = new_key()
    shop.space.policy(shop.action, actions=[shop.action])
    shop.refund()
    shop.space.policy(shop.action, actions=[shop.action], record=["payment"])
    shop.ledger = shop.space.ledger()
    with pytest.raises(ArgumentsMismatch, match="not known"):
        shop.refund(5)


@pytest.mark.parametrize("given", [{}, {"result": "[1]"}])
def test_a_replay_with_no_fitting_result_says_how_to_give_one(shop, given):
    with pytest.raises(TimeoutError):
        shop.refund(after=raises(TimeoutError()))
    shop.resolve("COMMITTED", **given)
    with pytest.raises(AlreadyCommitted) as done:
        shop.refund()
    assert "--committed --result" in done.value.command

    shop.resolve("COMMITTED", result='{"id": "re_1"}')
    assert (shop.refund(), shop.sent) == ({"id": "re_1"}, 1)


def test_it_advises_no_result_where_the_policy_would_refuse_one(shop):
    shop.action = "private.refund"
    shop.refund()
    with pytest.raises(AlreadyCommitted) as done:
        shop.refund()
    assert "--result" not in str(done.value)


@pytest.mark.parametrize(
    ("verification", "next_step"),
    [
        (None, " resolve "),
        ({"verifier": "v"}, "reconcile"),
        ({"verifier": "v", "when": "OnDoubt"}, "kubeffect wait "),
    ],
)
def test_a_doubt_advises_what_is_left_to_do(shop, verification, next_step):
    shop.action = new_key()
    spec = {"verification": verification} if verification else {}
    shop.space.policy(shop.action, actions=[shop.action], **spec)
    with pytest.raises(TimeoutError):
        shop.refund(after=raises(TimeoutError()))
    with pytest.raises(AmbiguousEffect) as doubt:
        shop.refund()
    assert next_step in doubt.value.command

    due = "2040-01-02T03:04:05Z"
    schedule = {"attempt": 1, "beganAt": due, "checks": 0, "waitingSince": due, "nextCheckAt": due}
    shop.space.patch(shop.key, {"status": {"schedule": schedule}}, "operator")
    with pytest.raises(AmbiguousEffect, match=f"A check is due at {due}") as doubt:
        shop.refund()
    assert doubt.value.command.startswith("kubeffect wait ")
