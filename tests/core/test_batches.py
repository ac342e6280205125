"""Checks that share Jobs, with Jobs that end as the test says."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from kubeffect.api.observation import Observation
from kubeffect.core import schedules
from kubeffect.core.batches import members, outcomes, pacing
from kubeffect.core.batches.members import Demand
from kubeffect.core.batches.outcomes import Ending, Outcome
from kubeffect.core.batches.queue import CheckQueue
from kubeffect.core.verification import evidence
from tests.core.test_decisions import Record, a_policy, in_doubt
from tests.core.test_diagnostics import a_verifier

NOW = datetime(2030, 1, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)
VERIFIER = ("ns", "v")
POLICY = a_policy(
    actions=["*"], verification={"verifier": "v", "when": "OnDoubt", "schedule": ["1s"]}
)


def seen(observed):
    return Observation(attempt_id="id1", observed=observed)


def found(places, **fields):
    return Outcome(Ending.EXITED, "left out", dict.fromkeys(places, seen("present")), **fields)


class Flood:
    """Doubts whose schedule has one check, so that any which is spent shows."""

    def __init__(self, count, asked=()):
        record = Record()
        in_doubt(record)
        doubt, self.now, self.verifier = record.effect, NOW + SECOND, a_verifier()
        self.effects = {
            str(n): doubt.replace(metadata=doubt.metadata.replace(name=str(n)))
            for n in range(count)
        }
        for name in asked:
            self.effects[name] = evidence.with_request(self.effects[name], "now")
        self.plan, self.jobs = schedules.plan_of(POLICY, self.verifier), []
        self.queue = CheckQueue()
        for name in self.effects:
            self.enqueue(name)

    def enqueue(self, name):
        if due := members.due_at(self.effects[name], self.plan, self.now):
            self.queue.add(("ns", name), members.demand_of(self.effects[name], POLICY, due))

    def start(self, room=10**6):
        is_requested = self.queue.has_request(VERIFIER)
        self.now = pacing.starts_at(self.verifier, self.now, is_requested=is_requested)
        taken = self.queue.take(VERIFIER, pacing.batch_size(self.verifier), self.now)
        waiting = [(self.effects[name], POLICY) for name in taken]
        job = pacing.next_job(self.verifier)
        listed = [member for member, _ in members.fill(waiting, self.verifier, job, room, self.now)]
        for member in listed:
            self.effects[member.name] = members.join(self.effects[member.name], member)
        for name in taken:
            self.enqueue(name)
        return listed

    def end(self, listed, outcome):
        self.now += SECOND
        status = pacing.after_end(self.verifier, listed[0].check.job, outcome, self.now)
        self.verifier = self.verifier.replace(status=self.verifier.status.replace(jobs=status))
        for place, member in enumerate(listed):
            effect = self.effects[member.name]
            self.effects[member.name] = outcomes.conclude(
                effect, member.check, place, outcome, self.plan, "op", self.now, store_result=True
            )
            self.enqueue(member.name)

    def run(self, outcome_of, most=500):
        while self.queue.length(VERIFIER) and len(self.jobs) < most:
            listed = self.start()
            self.jobs.append(names := [member.name for member in listed])
            self.end(listed, outcome_of(names))

    def said(self):
        return {
            name: [entry.reason for entry in effect.status.history if entry.evidence]
            for name, effect in self.effects.items()
        }


@pytest.mark.parametrize("seed", range(12))
def test_only_a_check_that_kills_its_job_ends_as_unknown(seed):
    def outcome_of(names):
        if killers & set(names):
            return Outcome(ending, "It exited with code 137.")
        if len(names) > 1 and dice.random() < 0.3:
            some = range(dice.randrange(1, len(names)))
            lost, cut = Outcome(Ending.LOST, "deleted"), found(some, was_cut=True, fullness=1)
            return dice.choice([lost, cut, found(some), found((), retry_after=30)])
        return found(range(len(names)), fullness=0.5)

    dice, flood = random.Random(seed), Flood(40)
    killers = set(dice.sample(sorted(flood.effects), seed % 3))
    ending = dice.choice([Ending.CRASHED, Ending.LOST])
    flood.run(outcome_of)
    assert flood.said() == {n: ["Unknown" if n in killers else "Present"] for n in flood.effects}
    assert len(flood.jobs) < 60


def test_answers_that_are_cut_run_again_in_smaller_jobs_and_later_jobs_fit():
    flood = Flood(300)
    flood.run(
        lambda names: found(
            range(min(len(names), 30)), was_cut=len(names) > 30, fullness=min(len(names) / 30, 1)
        )
    )
    assert all(said == ["Present"] for said in flood.said().values())
    first, *later = map(len, flood.jobs)
    assert (first, max(later)) == (pacing.FIRST_BATCH_SIZE, 27)


def test_jobs_that_never_start_back_off_spend_no_schedule_and_answer_a_request():
    flood = Flood(5, asked=["3"])
    flood.run(lambda names: Outcome(Ending.NOT_STARTED, "ErrImagePull"), most=20)
    assert "ErrImagePull" in flood.effects["3"].status.last_handled_reconcile.message
    assert flood.now > NOW + 10 * pacing.MAX_BACKOFF_SECONDS * SECOND
    assert pacing.starts_at(flood.verifier, flood.now, is_requested=True) < flood.now + SECOND

    flood.run(lambda names: found(range(len(names))))
    assert flood.said() == {n: ["Present"] for n in "0124"} | {"3": ["Unknown", "Present"]}
    assert pacing.status_of(flood.verifier).backoff is None


@pytest.mark.parametrize("answers", [{}, {0: seen("unknown")}])
def test_a_request_is_answered_though_the_provider_puts_off_every_read(answers):
    flood = Flood(1, asked=["0"])
    flood.run(lambda _: Outcome(Ending.EXITED, "put off", answers, 5), most=outcomes.MAX_LOSSES)
    assert flood.effects["0"].status.last_handled_reconcile.reason == "Unknown"


@pytest.mark.parametrize(("asked", "waited"), [(90, 90), (1e300, 3600)])
def test_the_next_job_waits_as_the_provider_asked_within_a_bound(asked, waited):
    flood = Flood(2)
    flood.end(flood.start(), found([0], retry_after=asked))
    start = pacing.starts_at(flood.verifier, flood.now, is_requested=True)
    assert start == flood.now + waited * SECOND


def test_a_slow_rate_makes_small_jobs_with_a_gap_between_them():
    flood = Flood(9)
    flood.verifier = flood.verifier.replace(
        spec=flood.verifier.spec.replace(max_requests_per_second=0.2)
    )
    flood.end(listed := flood.start(), found(range(4)))
    assert len(listed) == 4
    assert pacing.starts_at(flood.verifier, flood.now, is_requested=True) == flood.now + 5 * SECOND


def test_a_job_takes_the_bindings_that_fit_and_the_others_keep_waiting():
    flood = Flood(10)
    listed = flood.start(room=2000)
    assert 1 < len(listed) == 10 - flood.queue.length(VERIFIER) < 10
    assert {member.check.batch.size for member in listed} == {len(listed)}


@pytest.mark.parametrize("outcome", [found([0]), Outcome(Ending.LOST, "deleted")])
def test_a_slow_replica_neither_joins_nor_ends_a_job_a_second_time(outcome):
    flood = Flood(1)
    flood.end(listed := flood.start(), outcome)
    effect, (member,) = flood.effects["0"], listed
    assert members.join(effect, member) is None
    again = (effect, member.check, 0, outcome, flood.plan, "op", flood.now)
    assert outcomes.conclude(*again, store_result=True) is None
    status = pacing.after_end(flood.verifier, member.check.job, outcome, flood.now)
    assert status == flood.verifier.status.jobs


def test_an_effect_that_was_tried_again_meanwhile_does_not_join():
    record = Record()
    in_doubt(record)
    ((member, _),) = members.fill([(record.effect, POLICY)], a_verifier(), "job", 10**6, NOW)
    assert members.join(record.effect, member)
    record.resolve("FAILED")
    record.claim()
    assert members.join(record.effect, member) is None


def test_a_rerun_that_nobody_wants_any_more_is_dropped():
    flood = Flood(1)
    flood.end(flood.start(), Outcome(Ending.LOST, "deleted"))
    assert members.note_schedule(flood.effects["0"], flood.plan, flood.now).status.check
    assert members.note_schedule(flood.effects["0"], None, flood.now).status.check is None


def test_of_two_runs_of_one_job_an_absence_needs_both():
    first = {0: seen("absent"), 1: seen("absent"), 2: seen("absent"), 3: seen("present")}
    second = {0: seen("absent"), 1: seen("present")}
    runs = [Outcome(Ending.EXITED, "", answers) for answers in (first, second)]
    merged = outcomes.merge(runs).answers
    assert {n: merged[n].observed for n in merged} == {0: "absent", 1: "present", 3: "present"}
    assert set(outcomes.merge([runs[0], Outcome(Ending.CRASHED, "")]).answers) == {3}


def demand(verifier="v", *, due=NOW, is_requested=False, store_result=True):
    return Demand(verifier, due, is_requested, store_result, None)


def test_requests_go_first_and_then_namespaces_and_their_verifiers_take_turns():
    queue, turns = CheckQueue(), []
    for n in range(9):
        for namespace, verifier in (("a", "x"), ("a", "y"), ("b", "x")):
            queue.add((namespace, f"{verifier}{n}"), demand(verifier))
    queue.add(("b", "asked"), demand("x", is_requested=True))
    for _ in range(8):
        verifier, _ = queue.in_turn()[0]
        turns.append((*verifier, *queue.take(verifier, 1, NOW)))
    assert turns[0] == ("b", "x", "asked")
    assert Counter(turn[:2] for turn in turns) == {("a", "x"): 2, ("a", "y"): 2, ("b", "x"): 4}


def test_a_job_takes_only_due_checks_that_agree_on_storing_results():
    queue = CheckQueue()
    for name in ("a", "b"):
        queue.add(("ns", name), demand())
    queue.add(("ns", "secret"), demand(store_result=False))
    queue.add(("ns", "later"), demand(due=NOW + SECOND))
    assert [list(queue.take(VERIFIER, 9, NOW)) for _ in range(3)] == [["a", "b"], ["secret"], []]
    assert queue.in_turn() == [(VERIFIER, NOW + SECOND)]
