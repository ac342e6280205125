"""`mode: Observe`: every call runs, and Enforce then knows what was done."""

import json
import logging
from contextlib import closing
from uuid import UUID

import pytest

import kubeffect
from kubeffect import (
    AmbiguousEffect,
    ApprovalRequired,
    ArgumentsMismatch,
    LedgerUnavailable,
    NotExecuted,
    PolicyDenied,
)
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.effects.history import LISTED_ATTEMPTS
from kubeffect.engine.policy_cache import PolicyCache
from kubeffect.store.deadline import Deadline
from kubeffect.store.kubernetes.errors import ApiError
from tests.library.shop import Shop, new_key, raises, written
from tests.support.proxy import DROP_REPLY, DROP_REQUEST
from tests.support.waiting import eventually


class Observed(Shop):
    """A shop with a policy of its own, which observes."""

    def __init__(self, *arguments):
        super().__init__(*arguments, is_async=False)
        self.action = new_key()
        self.observe()

    def observe(self, **spec):
        self.spec = {"actions": [self.action], "record": ["payment", "amount"], **spec}
        self.set_mode("Observe")

    def set_mode(self, mode):
        self.space.policy(self.action, mode=mode, **self.spec)

    def forget_policies(self):
        self.ledger = self.space.ledger(via=self.proxy, timeout=60)

    def fail(self, error, **options):
        with pytest.raises(type(error)):
            self.refund(before=raises(error), **options)

    @property
    def counts(self):
        observed = self.status["observed"]
        return observed.get("wouldReplay", 0), observed.get("wouldRefuse", {})

    @property
    def mark(self):
        return self.space.effect(self.key)["spec"]["attempt"].get("wouldRefuse")


@pytest.fixture
def shop(shared, provider, proxy):
    with closing(Observed(shared, provider, proxy)) as shop:
        yield shop


def test_a_repeat_runs_and_is_counted_until_the_very_moment_of_enforcing(any_shop):
    shop = any_shop
    replies = [shop.refund()["id"] for _ in range(3)]
    assert (replies, shop.counts, shop.mark) == (["re_1", "re_2", "re_3"], (2, {}), None)

    shop.set_mode("Enforce")
    assert (shop.refund()["id"], shop.sent, shop.counts) == ("re_1", 3, (2, {}))


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({"rules": [{"decision": "Deny"}]}, "DeniedByRule"),
        ({"rules": [{"when": "args.missing > 1", "decision": "Allow"}]}, "RuleError"),
        ({"rules": [{"decision": "RequireApproval"}]}, "AwaitingApproval"),
        ({"paused": True}, "PausedBySpec"),
        ({"key": "other:{payment}"}, "KeyMismatch"),
    ],
)
def test_what_policy_would_stop_is_an_attempt_that_names_the_cause(shop, spec, reason):
    shop.observe(**spec)
    shop.refund()
    assert (shop.status["state"], shop.mark) == ("COMMITTED", reason)
    assert shop.ledger.get(shop.key).arguments == {"payment": shop.key, "amount": 100}

    shop.set_mode("Enforce")
    assert (shop.refund()["id"], shop.sent) == ("re_1", 1)


def test_an_undo_of_work_that_has_no_record_runs(shop):
    shop.refund(compensates="before:{payment}")
    assert (shop.sent, shop.status["state"]) == (1, "COMMITTED")
    assert shop.mark


def test_attempts_past_a_limit_or_a_permanent_refusal_run_and_add_up(shop):
    shop.observe(maxAttempts=1)
    shop.fail(NotExecuted())
    shop.fail(NotExecuted(permanent=True))
    shop.fail(NotExecuted())
    shop.refund()
    assert (shop.sent, shop.status["state"], shop.mark) == (1, "COMMITTED", "PermanentlyRefused")
    assert shop.counts == (0, {"AttemptsExhausted": 1, "PermanentlyRefused": 1})


@pytest.mark.parametrize(
    ("decision", "reason"), [("Deny", "DeniedByRule"), ("RequireApproval", "AttemptsExhausted")]
)
def test_of_two_causes_it_names_the_one_that_enforce_would(shop, decision, reason):
    shop.observe(maxAttempts=1, rules=[{"decision": decision}])
    shop.fail(NotExecuted())
    shop.fail(NotExecuted())
    shop.set_mode("Enforce")
    with pytest.raises(PolicyDenied) as denied:
        shop.refund()
    assert shop.mark == denied.value.reason == reason


def test_repeats_of_a_permanent_refusal_do_not_fill_the_history(shop):
    for _ in range(LISTED_ATTEMPTS + 3):
        shop.fail(NotExecuted(permanent=True))
    assert (shop.status["state"], len(shop.reasons)) == ("FAILED", 2 * LISTED_ATTEMPTS)


def test_what_the_key_would_refuse_is_counted_by_cause_before_it_runs(shop):
    shop.fail(TimeoutError())
    seen = []
    shop.refund(before=lambda: seen.append(shop.counts))
    shop.refund(amount=5)
    assert seen == [(0, {"OutcomeUnknown": 1})]
    assert (shop.sent, shop.counts) == (2, (0, {"OutcomeUnknown": 1, "Mismatch": 1}))

    shop.set_mode("Enforce")
    with pytest.raises(AmbiguousEffect):
        shop.refund()
    with pytest.raises(ArgumentsMismatch):
        shop.refund(amount=5)
    assert shop.sent == 2


def test_another_user_with_only_the_executors_role_can_count(shop):
    shop.refund()
    shop.ledger = shop.space.ledger("executor-2")
    shop.refund()
    assert shop.counts == (1, {})


def test_a_refusal_does_not_fail_a_key_that_another_call_has_used_meanwhile(shop):
    def another_call_then_refuse():
        shop.in_thread(shop.refund).result()
        raise NotExecuted("declined")

    with pytest.raises(NotExecuted):
        shop.refund(before=another_call_then_refuse)
    assert (shop.status["state"], shop.counts) == ("AMBIGUOUS", (0, {"LeaseLive": 1}))


def test_after_a_count_an_absence_settles_nothing_and_a_person_does(shop):
    shop.fail(TimeoutError())
    shop.refund()
    shop.set_mode("Enforce")
    shop.ledger = shop.space.ledger("executor-settles")

    def refused(binding):
        return kubeffect.Found([], match=bool, finality_ref="declined")

    with pytest.raises(AmbiguousEffect, match="only a person"):
        shop.refund(reconcile=refused)
    assert (shop.sent, shop.reasons[-1]) == (1, "AbsentSoFar")

    shop.resolve("FAILED")
    shop.fail(NotExecuted())
    assert (shop.status["state"], shop.counts) == ("FAILED", (0, {"OutcomeUnknown": 1}))


def test_a_count_overtakes_a_resolution_that_waits(shop):
    shop.fail(TimeoutError())
    shop.space.propose(shop.key, "FAILED")
    shop.ledger = shop.space.ledger("executor-2")
    shop.refund()
    assert [each["type"] for each in shop.status["conditions"]] == ["ResolutionOvertaken"]


def test_the_api_server_lets_no_client_fail_or_forget_a_counted_attempt(shop):
    call = shop.start()
    shop.refund()
    history = shop.status["history"]
    report = history[0] | {"source": "Executor", "reason": "NotExecuted", "state": "FAILED"}
    failure = {"state": "FAILED", "history": [*history, report], "leaseExpiresAt": None}
    for status, words in (failure, "only a person"), ({"observed": None}, "never removed"):
        with pytest.raises(ApiError, match=words):
            shop.space.patch(shop.key, {"status": status}, "executor")
    with pytest.raises(ApiError, match="needs the verb 'execute'"):
        shop.space.patch(shop.key, {"status": {"observed": {"wouldReplay": 9}}}, "resolver")
    shop.go_on.set()
    call.result()
    assert shop.status["state"] == "COMMITTED"


def request_approval(shop):
    shop.observe(rules=[{"decision": "RequireApproval"}])
    shop.set_mode("Enforce")
    with pytest.raises(ApprovalRequired):
        shop.refund()
    shop.set_mode("Observe")


def test_a_request_from_before_is_replaced_by_the_call(shop):
    request_approval(shop)
    shop.refund()
    assert (shop.sent, shop.status["state"], shop.mark) == (1, "COMMITTED", "AwaitingApproval")


@pytest.mark.parametrize("amount", [100, 5])
def test_a_call_after_a_persons_denial_runs_and_raises_a_conflict(shop, amount):
    request_approval(shop)
    shop.space.ledger("approver").deny(shop.key)
    shop.forget_policies()
    shop.refund(amount)
    assert (shop.status["attention"], shop.reasons[-1]) == ("Conflict", "RanUnclaimed")

    shop.set_mode("Enforce")
    with pytest.raises(AmbiguousEffect):
        shop.refund(amount)
    assert shop.sent == 1


def keys_sent(shop, *amounts, **options):
    def send():
        shop.provider.send("keys", key=kubeffect.current().idempotency_key)

    for amount in amounts:
        shop.refund(amount, before=send, **options)
    return [write["key"] for write in shop.provider.writes if "key" in write]


def test_every_call_sends_the_key_that_unprotected_code_would(shop):
    keys = keys_sent(shop, 100, 100, 5, idempotency_key="refund-{payment}")
    assert keys == [f"refund-{shop.key}"] * 3


def test_a_repeat_sends_our_key_again_and_other_work_is_not_taken_for_it(shop):
    first, repeat, other, its_repeat, third = keys_sent(shop, 100, 100, 5, 5, 6)
    assert (first, other) == (repeat, its_repeat)
    assert len({first, other, third}) == 3


def test_a_repeat_of_seeded_work_sends_a_key_of_the_format_that_was_asked_for(shop):
    row = json.dumps({"action": shop.action, "key": shop.key})
    shop.space.kubeffect("seed", "-f", "-", role="restorer", stdin=row)
    (key,) = keys_sent(shop, 100, idempotency_format="uuid")
    assert str(UUID(key)) == key


def go_away(shop):
    shop.ledger.call(shop.action, lambda: None, key=new_key())
    shop.ledger._context.timeout = 1
    shop.proxy.before = lambda request: 503


def unrecorded(caplog):
    return [json.loads(r.message) for r in caplog.records if r.name == "kubeffect.unrecorded"]


@pytest.mark.parametrize("store_result", [True, False])
def test_with_the_ledger_away_a_call_runs_and_is_logged_for_seeding(any_shop, caplog, store_result):
    shop = any_shop
    shop.observe(storeResult=store_result)
    go_away(shop)
    reply = shop.refund(before=lambda: kubeffect.current().bind(request="r"))
    result = {"result": reply} if store_result else {}
    assert unrecorded(caplog) == [{"action": shop.action, "key": shop.key, **result}]
    assert (shop.sent, shop.status) == (1, {})


def test_only_the_first_call_of_an_outage_waits_it_out(shop, caplog):
    go_away(shop)
    shop.proxy.before = lambda request: shop.go_on.wait() and DROP_REQUEST
    shop.refund()
    shop.ledger._context.timeout = 3600  # A call that waited for it would end this test.
    shop.refund()
    assert len(unrecorded(caplog)) == shop.sent == 2

    shop.proxy.before = lambda request: None
    eventually(lambda: shop.refund() and shop.status)


def test_an_unrecorded_call_that_raised_is_named_but_not_as_done(shop, caplog):
    go_away(shop)
    with caplog.at_level(logging.WARNING):
        shop.fail(TimeoutError("secret"))
    assert unrecorded(caplog) == []
    assert f"{shop.key!r} had no record, and may have acted" in caplog.text
    assert "secret" not in caplog.text


def go_away_after_the_claim(shop, loses_reply):
    def at_the_claim(request):
        if not written(request):
            return None
        shop.proxy.before = lambda request: 503
        return DROP_REPLY if loses_reply else None

    go_away(shop)
    shop.proxy.before = at_the_claim


def test_a_claim_whose_reply_was_lost_gets_the_outcome_of_the_call_that_ran(shop):
    go_away_after_the_claim(shop, loses_reply=True)
    shop.refund()
    shop.proxy.before = lambda request: None
    shop.reaches("COMMITTED")
    assert shop.sent == 1


@pytest.mark.parametrize("loses_reply", [False, True])
def test_facts_that_were_bound_in_an_outage_reach_the_record_of_a_doubt(shop, loses_reply):
    def bind_twice():
        kubeffect.current().bind(request="first", account="a")
        kubeffect.current().bind(request="second")
        shop.proxy.before = lambda request: None

    go_away_after_the_claim(shop, loses_reply)
    with pytest.raises(TimeoutError):
        shop.refund(before=bind_twice, after=raises(TimeoutError()))
    shop.reaches("AMBIGUOUS")
    assert (shop.sent, shop.status.get("facts")) == (1, {"request": "second", "account": "a"})
    assert [each["type"] for each in shop.status.get("conditions", ())] == ["FactReplaced"]


def test_with_the_ledger_away_nothing_runs_unless_observe_was_the_last_mode_read(shop):
    shop.set_mode("Enforce")
    go_away(shop)
    never_read = shop.space.ledger(via=shop.proxy, timeout=0.3)
    shop.set_mode("Observe")
    for ledger in (shop.ledger, never_read):
        shop.ledger = ledger
        with pytest.raises(LedgerUnavailable):
            shop.refund()
    assert shop.sent == 0


def test_an_action_that_no_policy_names_has_no_mode(shop):
    shop.action = "unnamed"
    with pytest.raises(PolicyDenied):
        shop.refund()
    assert shop.sent == 0


def test_a_slow_read_of_the_policies_does_not_bring_back_an_earlier_mode():
    def policies(mode):
        spec = {"actions": ["pay"], "mode": mode}
        return [EffectPolicy.model_validate({"metadata": {"name": "p"}, "spec": spec})]

    def overtaken():
        cache.refresh(Deadline())
        return policies("Observe")

    reads = iter([overtaken, lambda: policies("Enforce")])
    cache = PolicyCache(lambda deadline: next(reads)())
    cache.refresh(Deadline())
    assert not cache.governing("pay").spec.observes
