"""What a Job has come to, and what that means for each of its checks.

A check with no answer runs again, and spends none of its schedule. Where the fault may be one
check's, each rerun halves the Job. So that check ends up alone, and only then is it `unknown`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum, auto

from kubeffect.api.batching import Batch
from kubeffect.api.effect import Check, Effect
from kubeffect.api.observation import Observation, Observed
from kubeffect.core import schedules
from kubeffect.core.verification import evidence
from kubeffect.core.verification.judge import unknown

MAX_LOSSES = 3

_CAUTION = (Observed.CONFLICTING, Observed.PRESENT, Observed.UNKNOWN, Observed.ABSENT)


class Ending(Enum):
    EXITED = auto()
    """The program ran to its end, though it may have left checks out."""
    CRASHED = auto()
    """It failed, ran out of memory or time, or wrote nothing that can be read."""
    LOST = auto()
    """The Job or its pod was deleted or evicted."""
    NOT_STARTED = auto()
    """The program never ran, which is no check's doing."""


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    cause: str
    """Why a check has no answer."""
    answers: Mapping[int, Observation] = field(default_factory=dict)
    """By the check's place in the Job."""
    retry_after: float = 0
    was_cut: bool = False
    fullness: float = 0
    """The share of the termination message that the answers took."""

    @property
    def is_blocked(self) -> bool:
        """Whether a Job with any other checks would have answered nothing too."""
        return self.ending is Ending.NOT_STARTED or (self.retry_after > 0 and not self.answers)


def merge(runs: Sequence[Outcome]) -> Outcome:
    """A Job can start its program twice. If the two disagree, the one that frees no key counts."""
    answers = {}
    for place in {place for run in runs for place in run.answers}:
        given = [run.answers[place] for run in runs if place in run.answers]
        answer = min(given, key=lambda each: _CAUTION.index(each.observed))
        if answer.observed is not Observed.ABSENT or len(given) == len(runs):
            answers[place] = answer
    return replace(
        min(runs, key=lambda run: len(run.answers)),
        answers=answers,
        retry_after=max(run.retry_after for run in runs),
        was_cut=any(run.was_cut for run in runs),
    )


def answer_to(check: Check, place: int | None, outcome: Outcome) -> Observation | None:
    """What to record. `None` if it is to run again."""
    answer = _given(place, outcome)
    if _rerun(check, answer, outcome):
        return None
    return answer or unknown(check.attempt_id, outcome.cause)


def conclude(
    effect: Effect,
    check: Check,
    place: int | None,
    outcome: Outcome,
    plan: schedules.Plan | None,
    user: str,
    now: datetime,
    *,
    store_result: bool,
) -> Effect | None:
    """Record the check's answer, or mark it to run again."""
    if not evidence.may_record(effect, check):
        return None
    if (answer := answer_to(check, place, outcome)) is None:
        return effect.with_status(
            check=check.replace(batch=_rerun(check, _given(place, outcome), outcome))
        )
    recorded = evidence.record(effect, check, answer, user, now, store_result=store_result)
    if outcome.is_blocked:
        return schedules.note(recorded, plan, now) or recorded
    return schedules.after_check(recorded, check, plan, now)


def _given(place: int | None, outcome: Outcome) -> Observation | None:
    return None if place is None else outcome.answers.get(place)


def _rerun(check: Check, answer: Observation | None, outcome: Outcome) -> Batch | None:
    batch = (check.batch or Batch(size=1)).replace(runs_again=True)
    losses = (batch.losses or 0) + 1
    counted = batch.replace(losses=losses) if losses < MAX_LOSSES else None
    if answer is not None:
        # It may be the read that the provider put off. One that always is must come to an end.
        return counted if outcome.retry_after and answer.observed is Observed.UNKNOWN else None
    if outcome.is_blocked:
        if check.request is None:
            return batch
        # Somebody waits, and is better served by the cause.
        return None if outcome.ending is Ending.NOT_STARTED else counted
    if outcome.answers and not outcome.was_cut:
        # The Job did not wait for it. Among ever fewer others, a slow check gets its time.
        left = max(batch.size - len(outcome.answers), 1)
        return batch if outcome.retry_after else batch.replace(limit=left)
    if batch.size > 1:
        return batch.replace(limit=batch.size // 2)
    return counted if outcome.ending is Ending.LOST else None
