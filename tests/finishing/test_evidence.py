"""Evidence that a provider pushes: repeated, late, early or out of order."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest

import kubeffect
from kubeffect.api.effect import Check, Effect
from kubeffect.api.observation import Observation
from kubeffect.core.verification import evidence
from kubeffect.store.kubernetes.errors import ApiError
from tests.finishing.shop import decline, lose_reply
from tests.support.waiting import eventually

COMMITTED, FAILED = ("COMMITTED", None), ("FAILED", None)
IN_DOUBT, IN_CONFLICT = ("AMBIGUOUS", "OutcomeUnknown"), ("AMBIGUOUS", "Conflict")
RUNNING, DISPUTED = ("EXECUTING", None), ("COMMITTED", "Conflict")
REFUSED = {"finality_ref": "evt_declined"}


def refused(shop, *args, **said):
    with pytest.raises((kubeffect.ChangeRefused, kubeffect.InvalidCall)) as raised:
        shop.push(*args, **said)
    assert not raised.value.safe_to_retry
    return raised.value.reason


@pytest.mark.parametrize("attempt", [None, 1])
def test_present_settles_a_doubt_with_its_result_and_a_repeat_writes_nothing(shop, attempt):
    shop.doubt()
    said = {"result": {"id": "re_1"}, "arguments": {"amount": 5}}

    assert shop.push("present", attempt, **said) == COMMITTED
    settled = shop.resource
    assert shop.push("present", attempt, **said) == COMMITTED

    assert (shop.resource, shop.call(), shop.sent) == (settled, {"id": "re_1"}, 1)
    assert settled["status"]["history"][-1]["evidence"]["source"] == "webhook"


def test_a_later_word_adds_a_result_that_is_missing_and_changes_none(shop):
    shop.doubt()
    shop.push("present")
    assert shop.refusal() == "NoResult"
    shop.push("present", result="first")
    shop.push("present", result="second")
    assert shop.call() == "first"


def test_no_result_is_kept_where_the_policy_stores_none(shop):
    shop.action = "private"
    with pytest.raises(TimeoutError):
        shop.call(after=lambda: (shop.push("present", result="s3cr3t"), lose_reply()))
    assert shop.push("present", result="s3cr3t") == COMMITTED
    assert "s3cr3t" not in str(shop.resource)


def test_an_unknown_key_is_an_error_and_creates_nothing(shop):
    assert refused(shop, "present") == "NotFound"
    assert refused(shop, "present", key=None, idempotency_key=f"{shop.key},x=\\") == "NotFound"
    assert shop.ledger.get(shop.key) is None
    shop.doubt()
    assert refused(shop, "present", idempotency_key="of-another-call") == "NotFound"
    assert shop.state == IN_DOUBT


def test_an_idempotency_key_that_two_calls_share_needs_the_key(shop):
    shop.options = {"idempotency_key": shop.key}
    shop.doubt()
    shop.ledger.call("mail", lambda: None, key=f"mail:{shop.key}", **shop.options)

    assert refused(shop, "present", 1) == "AmbiguousKey"
    assert shop.push("present", 1, key=shop.key) == COMMITTED


@pytest.mark.parametrize(
    "options", [{}, {"idempotency_format": "uuid"}, {"idempotency_key": "{}"}], ids=str
)
def test_every_idempotency_key_that_was_used_is_found(shop, options):
    shop.options = {name: value.format(shop.key) for name, value in options.items()}
    for amount in range(1, 10):  # Past the attempts that the history lists.
        shop.fail(amount)
    shop.call(10)

    assert len({attempt.idempotency_key for attempt in shop.attempts}) == 10
    committed = shop.resource
    for number in (1, 2, 7, 9):
        assert shop.push("absent", number, **REFUSED) == COMMITTED
    assert shop.resource == committed
    assert shop.push("present", 7) == DISPUTED


def test_an_adopted_key_is_found_after_a_person_has_asked_for_another(shop):
    shop.options = {"idempotency_key": shop.key, "idempotency_format": "uuid"}
    shop.doubt()
    shop.resolve("FAILED", new_idempotency_key=True)
    shop.doubt(acted=False)

    assert shop.attempts[1].idempotency_key != shop.key
    assert shop.push("present", 1) == IN_CONFLICT


def test_by_key_alone_present_may_be_of_an_earlier_call_that_was_in_doubt(shop):
    shop.doubt(amount=4, acted=False)
    shop.resolve("FAILED")
    shop.doubt()
    assert shop.push("present") == IN_CONFLICT


def test_but_not_if_it_has_the_idempotency_key_or_that_call_was_never_in_doubt(shop):
    shop.fail(amount=3)
    shop.doubt(amount=4, acted=False)
    shop.resolve("FAILED")
    shop.doubt()
    assert shop.push("present", 3) == COMMITTED

    shop.key += "-2"
    shop.fail(amount=4)
    shop.push("absent", **REFUSED)
    shop.resolve("FAILED", permanent=True)
    shop.doubt()
    assert shop.push("present") == COMMITTED


@pytest.mark.parametrize(
    ("amount", "state"),
    [(5.0, COMMITTED), ("5.00", COMMITTED), (Decimal(5), COMMITTED)]
    + [(other, IN_CONFLICT) for other in (6, "05", True, [5], {"cents": 5})],
)
def test_arguments_must_be_those_on_record(memory_shop, amount, state):
    memory_shop.doubt()
    assert memory_shop.push("present", arguments={"amount": amount}) == state


def test_arguments_that_are_not_on_record_prove_nothing(shop, caplog):
    shop.doubt()
    assert refused(shop, "present", arguments={"ammount": 6}) == "NotRecorded"
    assert shop.push("present", arguments={"amount": 5, "iban": "s3cr3t"}) == COMMITTED
    assert "iban" in caplog.text
    assert "s3cr3t" not in caplog.text + str(shop.resource)


def test_weak_evidence_settles_nothing_and_still_keeps_the_key_from_being_freed(shop):
    shop.action, strong = "strict", {"strength": "IndependentSystem"}
    shop.doubt()
    assert shop.push("absent", **REFUSED) == shop.push("present") == IN_DOUBT
    assert shop.push("absent", **REFUSED, **strong) == IN_CONFLICT

    shop.key += "-2"
    shop.doubt()
    assert shop.push("present", **strong) == COMMITTED


def test_stronger_evidence_than_a_person_has_weighed_is_no_repeat(memory_shop):
    shop = memory_shop
    shop.action = "strict"
    shop.doubt()
    shop.push("present")
    shop.resolve("FAILED")

    assert shop.push("present") == FAILED
    assert shop.push("present", strength="IndependentSystem") == IN_CONFLICT
    assert (shop.refusal(), shop.sent) == ("Conflict", 1)


def test_another_record_than_a_person_has_weighed_is_no_repeat(memory_shop):
    shop = memory_shop
    shop.fail()
    for result in ("re_1", "re_2"):
        assert shop.push("present", result=result) == IN_CONFLICT
        shop.resolve("FAILED")
        assert shop.push("present", result=result) == shop.push("present") == FAILED


@pytest.mark.parametrize(("attempt", "state"), [(None, IN_CONFLICT), (1, COMMITTED)])
def test_by_key_alone_present_may_be_of_another_call_that_was_observed(memory_shop, attempt, state):
    shop = memory_shop
    shop.ledger.policy("refund", actions=["refund"], mode="Observe")
    shop.doubt(acted=False)
    shop.call(6)
    assert shop.push("present", attempt) == state


def test_an_absence_is_final_only_with_a_refusal(shop):
    shop.doubt(acted=False)
    assert shop.push("absent") == shop.push("absent", finality_ref=" ") == IN_DOUBT
    assert shop.push("absent", **REFUSED) == FAILED
    shop.call()
    assert shop.push("absent", 1, **REFUSED) == COMMITTED  # It came again.
    assert shop.sent == 1


def test_a_refusal_speaks_for_one_attempt(shop):
    shop.doubt(acted=False)
    shop.push("absent", **REFUSED)
    shop.doubt(acted=False)
    first, second = shop.attempts

    for carried in (None, first.id, second.idempotency_key):
        assert shop.push("absent", 2, finality_for=carried, **REFUSED) == IN_DOUBT
    assert shop.push("absent", finality_for=second.id, **REFUSED) == FAILED


def test_a_refusal_frees_no_key_whose_worker_may_yet_send(served_shop):
    def stall():
        eventually(lambda: shop.state[0] == "AMBIGUOUS")
        seen.append(shop.push("absent", **REFUSED)[0])

    shop, seen = served_shop, []
    shop.action = "brief"
    shop.call(before=stall)
    assert (seen, shop.state) == (["AMBIGUOUS"], COMMITTED)


def test_an_absence_under_a_live_lease_is_never_final(shop):
    with pytest.raises(TimeoutError):
        shop.call(before=lambda: shop.push("absent", **REFUSED), after=lose_reply)
    assert shop.push("absent", **REFUSED) == IN_DOUBT  # The worker has sent since it first came.
    assert (shop.refusal(), shop.sent) == ("OutcomeUnknown", 1)


def test_present_under_a_live_lease_settles_the_doubt_that_comes(unserved_shop):
    def webhook_and_no_reply():
        assert shop.push("present", 1) == shop.push("present", 1, result="re_1") == RUNNING
        lose_reply()

    shop = unserved_shop
    with pytest.raises(TimeoutError):
        shop.call(after=webhook_and_no_reply)

    assert (shop.state, shop.ready.result) == (COMMITTED, "re_1")
    assert (shop.call(), shop.sent) == ("re_1", 1)


@pytest.mark.parametrize("action", ["brief", "brief-mail"])
def test_the_operator_does_that_for_a_worker_that_is_silent(served_shop, action):
    def stall():
        shop.push("present", result="re_1")
        eventually(lambda: shop.state == COMMITTED)

    shop = served_shop
    shop.action = action
    shop.call(after=stall)
    assert (shop.state, shop.call(), shop.sent) == (COMMITTED, "re_1", 1)


def test_a_kept_present_leaves_the_workers_own_result(shop):
    reply = shop.call(after=lambda: shop.push("present", result="pushed"))
    assert (shop.state, shop.call(), shop.ready) == (COMMITTED, reply, None)


def test_a_kept_present_turns_not_executed_into_a_conflict(shop):
    with pytest.raises(kubeffect.NotExecuted):
        shop.call(after=lambda: (shop.push("present"), decline()))
    assert (shop.state, shop.refusal(), shop.sent) == (IN_CONFLICT, "Conflict", 1)


@pytest.mark.parametrize("said", [REFUSED, {}])
def test_failed_after_a_success_is_a_conflict_until_a_person_has_weighed_it(shop, said):
    reply = shop.call()
    assert shop.push("absent", 1, **said) == DISPUTED
    disputed = shop.resource
    shop.push("absent", 1, **said)
    assert (shop.resource, shop.call()) == (disputed, reply)

    shop.resolve("COMMITTED")
    assert shop.push("absent", 1, **said) == COMMITTED
    assert shop.push("absent", 1, finality_ref="evt_another") == DISPUTED


def test_present_after_a_failure_blocks_the_retry_and_keeps_its_result(shop):
    shop.fail()
    assert shop.push("present", 1, result="re_1") == IN_CONFLICT
    assert shop.refusal() == "Conflict"
    shop.resolve("COMMITTED")
    assert (shop.call(), shop.sent) == ("re_1", 0)


def test_no_flood_of_evidence_fills_the_history(memory_shop):
    shop = memory_shop
    shop.doubt()
    for number in range(200):
        observed = ("absent", "unknown")[number % 2]
        shop.push(observed, source=f"evt_{number}")
    for number in range(200):
        observed = ("present", "absent", "conflicting")[number % 3]
        shop.push(observed, source=f"evt_{number}", result=number)
    assert len(shop.resource["status"]["history"]) < 12


def test_a_slow_check_does_not_take_the_retrys_record_for_a_refused_attempts(memory_shop):
    shop, now = memory_shop, datetime.now(UTC)
    shop.doubt(acted=False)
    about = {"attempt": 1, "attempt_id": shop.attempts[0].id, "started_at": now}
    check = Check(job="job", verifier="refunds", strength="IndependentSystem", **about)
    shop.push("absent", **REFUSED)
    shop.call()

    seen = Observation(attempt_id=check.attempt_id, observed="present")
    effect = Effect.model_validate(shop.resource)
    assert evidence.verdict_of(effect, check, seen, now) == ("indeterminate", "Unknown")


def test_a_refusal_does_not_overtake_a_person(unserved_shop):
    shop = unserved_shop
    shop.doubt()
    shop.space.propose(shop.key, "COMMITTED")
    assert refused(shop, "absent", **REFUSED) == "ResolutionWaiting"
    assert shop.state == IN_DOUBT


def test_it_needs_settle_and_an_executor_can_repeat_only_what_was_kept(served_shop, site):
    def forge():
        shop.push("present", result="re_1")
        history = site.status(shop.key)["history"]
        entry = {name: value for name, value in history[-1].items() if name != "result"}
        for result, words in (("other", {}), ("re_1", {"message": "In the settler's name."})):
            added = entry | words | {"state": "COMMITTED"}
            forged = {"state": "COMMITTED", "history": [*history, added], "result": f'"{result}"'}
            with pytest.raises(ApiError, match="needs the verb 'settle'"):
                site.patch(shop.key, {"status": forged}, "executor-2")

    shop = served_shop
    shop.call(after=forge)
    with pytest.raises(kubeffect.LedgerUnavailable, match="kubeffect-settler"):
        shop.ledger.record_evidence(shop.key, observed="conflicting", source="webhook")
    assert shop.state == COMMITTED


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"key": None}, "give a key"),
        ({"key": 7}, "key must be text"),
        ({"idempotency_key": ""}, "idempotency_key must be text"),
        ({"source": " "}, "source must say"),
        ({"strength": "Strong"}, "strength must be one of"),
        ({"observed": "failed"}, "observed must be one of"),
        ({"observed": ["present"]}, "observed must be one of"),
        ({"arguments": [5]}, "arguments must map"),
        ({"arguments": {"amount": object()}}, "cannot be compared"),
        ({"result": "x" * 20_000}, "result"),
        ({"finality_ref": "x" * 300}, "finality_ref must be text"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(memory_shop, said, cause):
    shop = memory_shop
    shop.doubt()
    given = {"key": shop.key, "observed": "present", "source": "webhook"} | said
    with pytest.raises(kubeffect.InvalidCall, match=cause):
        shop.settler.record_evidence(**given)
    assert shop.state == IN_DOUBT
