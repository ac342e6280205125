"""What evidence, people, backups and time do to a request, on a clock that the test moves."""

from datetime import timedelta

import pytest

from kubeffect import AmbiguousEffect, ApprovalRequired, PolicyDenied
from kubeffect.api.effect import MAX_HISTORY, Approval
from kubeffect.core import restores, retention, schedules
from kubeffect.core.claims import refusals
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim, may_execute
from kubeffect.core.effects import attention
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import Grant
from kubeffect.core.restores import RestoreOutcome
from tests.core.test_decisions import Record, a_policy, given_up_on

AWAITING = ("PENDING_APPROVAL", "AwaitingApproval")
CONFLICT = ("AMBIGUOUS", "Conflict")


class Guarded(Record):
    def __init__(self):
        super().__init__()
        self.guard = a_policy(actions=["*"], rules=[{"decision": "RequireApproval"}], retain="1s")

    def request(self, digest="d", user="worker"):
        """The attempt if it may run, or else the refusal."""
        self._claims += 1
        subject, grant = Subject("ns", "name", "key"), Grant(self.guard, None, rule=0)
        claim = Claim(subject, "a", Identity(digest), f"id{self._claims}", user, "host", grant)
        self.write(decide_claim(claim, self.effect, self.now))
        if may_execute(claim, self.effect, self.now):
            return self.effect.spec.attempt
        return refusals.refusal(claim, self.effect, self.now)

    def say(self, decision):
        approval = Approval(attempt=self.effect.spec.attempt.number, decision=decision, at=self.now)
        self.write(approvals.give(self.effect, "lead", approval, self.now))


@pytest.fixture
def record():
    return Guarded()


@pytest.mark.parametrize("witness", ["executor", "verifier", "person"])
def test_late_evidence_of_an_act_stops_an_approved_request(record, witness):
    earlier = given_up_on(record)
    record.request()
    record.say("Approve")
    if witness == "executor":
        record.report(earlier, Reason.RETURNED)
    elif witness == "verifier":
        record.observe("present")
    else:
        record.resolve("COMMITTED")
    assert record.state == CONFLICT
    assert isinstance(record.request(), AmbiguousEffect)
    record.resolve("FAILED", seen=len(record.effect.status.history))
    assert isinstance(record.request(), ApprovalRequired)


def test_a_request_keeps_the_idempotency_key_that_an_earlier_attempt_may_have_used(record):
    earlier = given_up_on(record)
    record.request("first")
    record.say("Deny")
    record.request("second")
    assert record.effect.spec.attempt.idempotency_key != earlier.idempotency_key
    record.request()
    record.say("Approve")
    assert record.request().idempotency_key == earlier.idempotency_key


def test_absence_says_nothing_about_a_request(record):
    record.request()
    record.observe("absent", finality_ref="never")
    assert (record.state, record.effect.status.history[-1].reason) == (AWAITING, "AbsentSoFar")
    assert not schedules.is_open(record.effect, record.now)


def test_a_record_that_was_sought_before_the_start_is_not_taken_for_its_own(record):
    record.request()
    check = record.check()
    record.say("Approve")
    record.now += timedelta(seconds=1)
    record.request()
    record.observe("present", check)
    assert record.state == ("EXECUTING", "Conflict")


def test_an_approval_ends_on_the_second_and_the_request_stays(record):
    record.request()
    made = record.now
    record.say("Approve")
    record.now += timedelta(minutes=15)
    assert isinstance(record.request(), ApprovalRequired)
    assert attention.since(record.effect) == made
    record.now += timedelta(days=365)
    assert not retention.has_expired(record.effect, [record.guard], record.now)


def test_denials_stop_new_requests_before_they_fill_the_history(record):
    for number in range(MAX_HISTORY):
        if isinstance(refusal := record.request(str(number)), PolicyDenied):
            break
        record.say("Deny")
    assert refusal.reason == "HistoryFull"
    assert MAX_HISTORY - len(record.effect.status.history) > 20


def test_an_import_restores_a_request_without_its_approvals(record):
    record.request()
    record.say("Approve")
    saved = record.effect
    record.report(record.request(), Reason.RETURNED)
    assert restores.restore(saved, record.effect, "r", record.now) == (
        RestoreOutcome.UNCHANGED,
        None,
    )
    committed = record.effect

    record.write(restores.restore(saved, None, "r", record.now)[1])
    assert isinstance(record.request(), ApprovalRequired)
    record.write(restores.restore(committed, record.effect, "r", record.now)[1])
    assert record.state == CONFLICT
