"""Work that was held up comes back, until the application has acknowledged it."""

from datetime import timedelta

import pytest
from freezegun import freeze_time

import kubeffect
from kubeffect.api.effect import Effect
from kubeffect.api.policy import Approvals
from kubeffect.core.effects import leases, reports
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.core.policy import ready
from kubeffect.store.kubernetes.errors import ApiError
from tests.finishing.shop import decline, lose_reply
from tests.operator.scrape import samples
from tests.support.waiting import eventually

REFUSED = {"finality_ref": "declined"}


def test_a_call_that_got_its_own_answer_is_never_ready(shop):
    shop.fail()
    assert shop.ready is None
    shop.call()
    assert shop.ready is None


def test_a_committed_doubt_is_ready_through_replays_until_acknowledged(shop):
    shop.doubt()
    assert shop.ready is None
    shop.resolve("COMMITTED", result={"id": "re_1"})

    record = shop.ready
    assert (record.state, record.context) == ("COMMITTED", {"order": shop.key})
    assert record.key not in [other.key for other in shop.ledger.ready("mail")]
    assert (shop.call(), shop.sent) == ({"id": "re_1"}, 1)
    assert shop.ready == record
    shop.ledger.acknowledge(record)
    assert shop.ready is None
    acknowledged = shop.resource
    shop.ledger.acknowledge(record)
    assert shop.resource == acknowledged


def test_a_new_attempt_hides_it_and_a_plain_failure_brings_it_back(shop):
    shop.doubt(acted=False)
    shop.push("absent", **REFUSED)
    for _ in range(7):  # Past the attempts that the history lists.
        assert shop.ready.state == "FAILED"
        shop.fail()
    seen = []

    shop.call(before=lambda: seen.append(shop.ready))

    assert (seen, shop.ready, shop.sent) == ([None], None, 1)


def test_a_failure_brings_back_nothing_that_was_acknowledged(shop):
    shop.doubt(acted=False)
    shop.resolve("FAILED")
    record = shop.ready
    shop.fail()
    shop.ledger.acknowledge(record)
    shop.fail()
    assert shop.ready is None


def test_a_record_that_showed_no_readiness_clears_none(memory_shop):
    def acknowledge_and_fail():
        shop.ledger.acknowledge(shop.ledger.get(shop.key))
        decline()

    shop = memory_shop
    shop.doubt(acted=False)
    shop.resolve("FAILED")
    with pytest.raises(kubeffect.NotExecuted):
        shop.call(before=acknowledge_and_fail)
    assert shop.ready is not None


def test_a_permanent_refusal_does_not_bring_it_back(shop):
    def refuse():
        raise kubeffect.NotExecuted("stolen card", permanent=True)

    shop.doubt(acted=False)
    shop.resolve("FAILED")
    with pytest.raises(kubeffect.NotExecuted):
        shop.call(before=refuse)
    assert shop.ready is None


@pytest.mark.parametrize("first", ["FAILED", "AMBIGUOUS"])
def test_an_acknowledgement_clears_no_later_readiness(shop, first):
    shop.doubt(acted=False)
    shop.resolve(first)
    stale = shop.ready
    if first == "FAILED":
        shop.doubt()
        assert shop.ready is None
    shop.resolve("COMMITTED")

    shop.ledger.acknowledge(stale)

    assert shop.ready.state == "COMMITTED"


def test_a_report_that_ends_a_lapse_makes_it_ready_for_whoever_was_refused(memory_shop):
    def stall():
        shop.ledger.lapse_lease(shop.key)
        seen.append(shop.refusal())

    shop, seen = memory_shop, []
    shop.call(after=stall)
    assert (seen, shop.ready.state) == (["OutcomeUnknown"], "COMMITTED")


def test_so_does_a_report_after_a_renewal_has_ended_the_lapse(memory_shop):
    memory_shop.doubt()
    claimed = Effect.model_validate(memory_shop.resource)
    attempt, (claim, _) = claimed.spec.attempt, claimed.status.history
    lapse, later, terms = claim.at + timedelta(minutes=1), timedelta(minutes=2), Approvals()
    running = claimed.with_status(
        state=claim.state, attention=None, lease_expires_at=lapse, history=(claim,)
    )
    for now, was_in_doubt in ((claim.at, False), (lapse, True)):
        renewed = leases.renew(running, attempt.id, now + later, now)
        assert ready.readiness(renewed, terms, now) is None
        committed = reports.record(attempt, Report(Reason.RETURNED), renewed, now)
        assert bool(ready.readiness(committed, terms, now)) == was_in_doubt


def test_two_answers_at_one_instant_are_acknowledged_apart(memory_shop):
    shop = memory_shop
    shop.action = "mail"
    with freeze_time():
        shop.doubt()
        given_up = shop.ready
        shop.push("present")
    shop.ledger.acknowledge(given_up)
    assert shop.ready.state == "COMMITTED"


def test_a_conflict_hides_it(shop):
    shop.doubt()
    shop.resolve("FAILED")
    shop.push("present")
    assert shop.ready is None
    shop.resolve("COMMITTED")
    assert shop.ready.state == "COMMITTED"


def test_a_request_is_ready_once_it_is_fully_approved(shop):
    assert shop.refusal(500) == "AwaitingApproval"
    shop.approve("approver")
    half_approved = shop.ledger.get(shop.key)
    assert shop.ready is None
    shop.approve("approver-2")
    shop.ledger.acknowledge(half_approved)

    assert shop.ready.state == "PENDING_APPROVAL"
    shop.ledger.acknowledge(shop.ready)
    assert shop.ready is None
    shop.call(500)
    assert (shop.ready, shop.sent) == (None, 1)


def test_an_approved_call_that_fails_is_ready_again(shop):
    shop.refusal(500)
    shop.approve("approver", "approver-2")
    record = shop.ready
    shop.fail(500)

    assert shop.ready.state == "FAILED"
    shop.ledger.acknowledge(record)
    assert shop.ready is None


def test_an_approval_that_has_expired_is_not_ready_and_a_new_one_is(memory_shop):
    shop = memory_shop
    shop.refusal(500)
    shop.approve("approver", "approver-2")
    shop.ledger.acknowledge(shop.ready)
    shop.ledger.advance(16 * 60)
    shop.approve("approver")
    assert shop.ready is None
    shop.approve("approver-2")
    assert shop.ready is not None


def test_a_denied_request_is_ready(shop):
    shop.refusal(500)
    shop.ledger_of("approver").deny(shop.key, reason="too much")

    assert shop.ready.state == "FAILED"
    assert shop.refusal(500) == "DeniedByApprover"
    shop.ledger.acknowledge(shop.ready)
    assert shop.ready is None


def test_nothing_is_ready_while_its_policy_observes(memory_shop):
    shop = memory_shop
    shop.ledger.policy("refund", actions=["refund"], mode="Observe")
    shop.doubt()
    shop.push("present")
    assert shop.ready is None  # To call again would pay again.
    shop.ledger.policy("refund", actions=["refund"])
    assert shop.ready.state == "COMMITTED"


def test_acknowledge_takes_a_record(memory_shop):
    with pytest.raises(kubeffect.InvalidCall, match="takes a record"):
        memory_shop.ledger.acknowledge(memory_shop.key)


@pytest.mark.parametrize("role", ["viewer", "resolver", "approver", "settler"])
def test_only_an_executor_may_acknowledge(served_shop, site, role):
    shop = served_shop
    shop.doubt()
    shop.push("present")

    with pytest.raises(kubeffect.LedgerUnavailable, match="kubeffect-executor"):
        shop.ledger_of(role).acknowledge(shop.ready)
    for hidden in (None, {"attemptId": "another"}):
        with pytest.raises(ApiError):
            site.patch(shop.key, {"status": {"ready": hidden}}, role)

    shop.ledger_of("executor-2").acknowledge(shop.ready)
    with pytest.raises(ApiError):
        site.patch(shop.key, {"status": {"ready": {"acknowledged": False}}}, role)
    assert shop.ready is None


def test_being_ready_does_not_hold_up_retain(served_shop, site):
    shop = served_shop
    site.policy("kept-briefly", actions=[shop.key], retain="1s")
    shop.action = shop.key
    shop.doubt()
    shop.push("present")
    record = shop.ledger.get(shop.key)

    eventually(lambda: site.effect(shop.key) is None)
    shop.ledger.acknowledge(record)
    assert site.effect(shop.key) is None


def test_the_operator_counts_ready_work(served_shop, site):
    def gauged(name="kubeffect_effects_ready"):
        found = samples(site.operators[0], name, action=shop.action)
        return {sample.labels["reason"]: sample.value for sample in found}

    shop = served_shop
    shop.action = shop.key
    site.policy("gauged", actions=[shop.key], rules=[{"decision": "RequireApproval"}])
    shop.refusal()
    shop.approve("approver")
    eventually(lambda: gauged() == {"Approved": 1})
    with pytest.raises(TimeoutError):
        shop.call(after=lose_reply)
    eventually(lambda: gauged() == {})
    shop.push("present")
    eventually(lambda: gauged() == {"Committed": 1})
    assert gauged("kubeffect_oldest_ready_age_seconds").keys() == {"Committed"}
    shop.ledger.acknowledge(shop.ready)
    eventually(lambda: gauged() == {})
