"""The record's rules, on one Effect and a clock that the test moves."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from kubeffect import AmbiguousEffect, ArgumentsMismatch, PolicyDenied
from kubeffect.api.effect import MAX_HISTORY, Check, Effect, Resolution
from kubeffect.api.observation import Observation
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.claims import refusals
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim, may_execute
from kubeffect.core.effects import history, leases, reports, resolutions
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.reports import Report
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy import evaluation
from kubeffect.core.verification import evidence, finality


def a_policy(name="p", **spec):
    return EffectPolicy.model_validate({"metadata": {"name": name}, "spec": spec})


class Record:
    def __init__(self):
        self.effect = None
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.policy = a_policy(actions=["*"])
        self._claims = 0
        self.ended = set()
        """The ids of the attempts whose process a caller would see to have ended."""

    @property
    def state(self):
        status = self.effect.status
        return (status.state, status.attention) if status.attention else status.state

    def write(self, effect):
        if effect is not None:
            self.effect = Effect.model_validate(effect.to_dict())

    def claim(self, digest="d", rule=None):
        """The attempt, or the refusal."""
        self._claims += 1
        grant = evaluation.Grant(self.policy, None, rule)
        subject = Subject("ns", "name", "key")
        claim = Claim(
            subject,
            "a",
            Identity(digest),
            f"id{self._claims}",
            "worker",
            "host",
            grant,
            has_ended=lambda attempt: attempt.id in self.ended,
        )
        self.write(decide_claim(claim, self.effect, self.now))
        if may_execute(claim, self.effect, self.now):
            return self.effect.spec.attempt
        return refusals.refusal(claim, self.effect, self.now)

    def lapse(self):
        self.now += timedelta(minutes=2)

    def die(self):
        """The worker's process ends, its lease lapses, and a caller sees both."""
        self.ended.add(self.effect.spec.attempt.id)
        self.lapse()
        self.claim()

    def report(self, attempt, reason, result=None):
        self.write(reports.record(attempt, Report(reason, result=result), self.effect, self.now))

    def propose(self, outcome, **fields):
        fields = {
            "attempt": self.effect.spec.attempt.number,
            "by": "on-call",
            "reason": "r",
            **fields,
        }
        spec = self.effect.spec.replace(resolution=Resolution(outcome=outcome, **fields))
        self.write(self.effect.replace(spec=spec))

    def answer(self):
        """The reason for its rejection, if any."""
        self.write(resolutions.answer(self.effect, self.now, store_result=True))
        conditions = self.effect.status.conditions or ()
        return next((c.reason for c in conditions if c.type == "ResolutionRejected"), None)

    def resolve(self, outcome, **fields):
        self.propose(outcome, **fields)
        return self.answer()

    def check(self, window=None):
        attempt = self.effect.spec.attempt
        return Check(
            job="j",
            request="r",
            attempt=attempt.number,
            attempt_id=attempt.id,
            facts_digest=finality.facts_digest(self.effect),
            quiet_since=history.quiet_since(self.effect),
            verifier="v",
            strength="IndependentSystem",
            absence_is_final_after=window,
            started_at=self.now,
        )

    def observe(self, observed, check=None, **fields):
        check = check or self.check()
        seen = Observation(attempt_id=check.attempt_id, observed=observed, **fields)
        self.write(evidence.record(self.effect, check, seen, "op", self.now, store_result=True))


@pytest.fixture
def record():
    return Record()


def in_doubt(record):
    attempt = record.claim()
    record.report(attempt, Reason.RAISED)
    return attempt


def given_up_on(record):
    attempt = record.claim()
    record.lapse()
    assert record.resolve("FAILED") is None
    return attempt


@pytest.mark.parametrize(
    ("patterns", "winner"),
    [
        (["*", "stripe.*", "stripe.refund"], "stripe.refund"),
        (["stripe.refund*", "stripe.refund"], "stripe.refund"),
        (["*", "stripe.*", "stripe.charge"], "stripe.*"),
        (["stripe.*", "stripe.*", "*"], "PolicyTie"),
        (["stripe", "mail.*"], "NoPolicy"),
    ],
)
def test_the_most_specific_policy_wins_and_a_tie_denies(patterns, winner):
    found = evaluation.governing([a_policy(actions=[p]) for p in patterns], "stripe.refund")
    assert (
        found.reason if isinstance(found, evaluation.Denial) else found.spec.actions[0]
    ) == winner


def test_other_arguments_are_refused_only_once_an_attempt_may_have_acted(record):
    record.report(record.claim("first"), Reason.NOT_EXECUTED)
    record.report(record.claim("second"), Reason.RAISED)
    assert isinstance(record.claim("first"), ArgumentsMismatch)


def test_absence_is_final_only_if_the_read_began_after_the_window(record):
    in_doubt(record)
    record.now += timedelta(seconds=59)
    early = record.check(window=60)
    record.now += timedelta(seconds=1)
    record.observe("absent", early)
    assert record.state == ("AMBIGUOUS", "OutcomeUnknown")
    record.observe("absent", record.check(window=60))
    assert record.state == "FAILED"


def test_a_late_report_restarts_the_window(record):
    attempt = record.claim()
    record.die()
    record.lapse()
    check = record.check(window=30)
    record.report(attempt, Reason.RAISED)
    record.observe("absent", check)
    assert record.state == ("AMBIGUOUS", "OutcomeUnknown")


@pytest.mark.parametrize("reference", [None, "", "  "])
def test_a_blank_finality_ref_is_not_final(record, reference):
    in_doubt(record)
    record.observe("absent", finality_ref=reference)
    assert record.state == ("AMBIGUOUS", "OutcomeUnknown")


@pytest.mark.parametrize("ending", ["raised", "lapsed"])
def test_a_finality_ref_is_not_final_for_facts_that_were_bound_during_the_read(record, ending):
    attempt = record.claim()
    record.write(leases.bind(record.effect, attempt.id, {"order": 1}, record.now))
    record.lapse()
    # As after a stall of the operator, between its read of the record and its look at the clock.
    check = record.check().replace(started_at=record.now + timedelta(minutes=2))
    until = record.now + timedelta(minutes=1)
    record.write(leases.renew(record.effect, attempt.id, until, record.now))
    record.write(leases.bind(record.effect, attempt.id, {"order": 1, "request": 2}, record.now))
    if ending == "raised":
        record.report(attempt, Reason.RAISED)
    record.die()
    record.observe("absent", check, finality_ref="1 aborted")
    assert isinstance(record.claim(), AmbiguousEffect)
    record.observe("absent", finality_ref="2 aborted")
    assert record.state == "FAILED"


@pytest.mark.parametrize("observed", ["present", "absent"])
def test_a_verdict_settles_nothing_once_the_worker_has_renewed(record, observed):
    attempt = record.claim()
    record.lapse()
    check = record.check()
    record.write(leases.renew(record.effect, attempt.id, record.now + timedelta(1), record.now))
    record.observe(observed, check, finality_ref="never")
    assert record.state == "EXECUTING"


@pytest.mark.parametrize(
    "output",
    [
        "",
        "null",
        "{}",
        '{"attemptId":"other","observed":"present"}',
        '{"attemptId":"id1","observed":"yes"}',
        '{"attemptId":"id1","observed":"absent","finalityRef":true}',
    ],
)
def test_bad_output_is_unknown(record, output):
    in_doubt(record)
    assert evidence.read_output(record.check(), output).observed == "unknown"


@pytest.mark.parametrize("reason", [Reason.RETURNED, Reason.RAISED])
def test_a_worker_that_may_have_sent_after_it_was_declared_failed_is_a_conflict(record, reason):
    record.report(given_up_on(record), reason)
    assert record.state == ("AMBIGUOUS", "Conflict")
    assert isinstance(record.claim(), AmbiguousEffect)


def test_a_late_not_executed_is_kept_and_settles_nothing(record):
    attempt = record.claim()
    record.die()
    record.report(attempt, Reason.NOT_EXECUTED)
    assert record.state == ("AMBIGUOUS", "OutcomeUnknown")
    assert record.effect.status.history[-1].reason == "NotExecuted"


def test_under_a_conflict_not_executed_lands_as_ambiguous(record):
    first = given_up_on(record)
    second = record.claim()
    record.report(first, Reason.RETURNED, '"kept"')
    assert record.state == ("EXECUTING", "Conflict")
    record.report(second, Reason.NOT_EXECUTED)
    assert record.state == ("AMBIGUOUS", "Conflict")
    assert record.resolve("COMMITTED", seen=len(record.effect.status.history)) is None
    assert history.stored_result(record.effect) == '"kept"'


def test_a_resolution_written_before_the_workers_last_word_is_rejected(record):
    attempt = record.claim()
    record.propose("FAILED")
    record.report(attempt, Reason.RAISED)
    assert record.answer() == "Overtaken"
    assert record.resolve("FAILED") is None


def test_a_committed_effect_in_conflict_accepts_only_committed(record):
    record.report(record.claim(), Reason.RETURNED, "1")
    record.observe("absent", finality_ref="never")
    assert record.state == ("COMMITTED", "Conflict")
    assert record.claim() is None
    seen = len(record.effect.status.history)
    assert record.resolve("FAILED", seen=seen) == "AlreadySettled"
    assert record.resolve("COMMITTED", seen=seen, result="2") is None
    assert (record.state, record.effect.status.result) == ("COMMITTED", "2")
    assert record.effect.status.history[-1].result == "2"


def test_a_lapse_that_a_person_has_looked_at_does_not_call_for_attention_again(record):
    record.claim()
    record.lapse()
    assert record.resolve("AMBIGUOUS") is None
    assert leases.note_lapse(record.effect, record.now) is None
    record.die()
    assert record.state == "AMBIGUOUS"


def test_the_idempotency_key_changes_only_when_nothing_can_have_used_it(record):
    first = record.claim()
    record.report(first, Reason.NOT_EXECUTED)
    second = in_doubt(record)
    record.resolve("FAILED")
    third = record.claim()
    record.report(third, Reason.NOT_EXECUTED)
    fourth = in_doubt(record)
    record.resolve("FAILED", new_idempotency_key=True)
    keys = [a.idempotency_key for a in (first, second, third, fourth, record.claim())]
    assert [keys.index(key) for key in keys] == [0, 1, 1, 1, 4]


def test_routine_attempts_and_inconclusive_checks_are_counted_not_listed(record):
    for _ in range(200):
        attempt = record.claim()
        record.report(attempt, Reason.NOT_EXECUTED)
        record.report(attempt, Reason.NOT_EXECUTED)
    in_doubt(record)
    for _ in range(200):
        record.observe("unknown")
    status = record.effect.status
    assert (record.effect.spec.attempt.number, status.checks) == (201, 200)
    assert (
        len(status.history) == 2 * history.LISTED_ATTEMPTS + 1 + history.LISTED_INCONCLUSIVE_CHECKS
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_full_history_refuses_claims_and_still_takes_every_late_report(record, seed):
    chance, silent = random.Random(seed), []

    def settle():
        for _ in range(chance.randrange(4)):
            record.resolve("AMBIGUOUS", seen=len(record.effect.status.history))
            if not evidence.obstacle(record.effect, record.now):
                record.observe(chance.choice(["unknown", "conflicting", "absent"]))
        assert record.resolve("FAILED", seen=len(record.effect.status.history)) is None

    while not isinstance(attempt := record.claim(), PolicyDenied):
        silent.append(attempt)
        record.die()
        settle()
    assert attempt.reason == "HistoryFull"
    for attempt in silent:
        record.report(attempt, Reason.RETURNED, "1")
        assert record.state == ("AMBIGUOUS", "Conflict")
        settle()
    assert len(record.effect.status.history) <= MAX_HISTORY
