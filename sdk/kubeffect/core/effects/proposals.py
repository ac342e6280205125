"""A resolution from its author's side: whether to write it, and what became of it."""

import hashlib
import json
from datetime import datetime
from typing import NamedTuple, Self

from pydantic_core import to_jsonable_python

from kubeffect.api.effect import Effect, Entry, Resolution, Source
from kubeffect.core.effects import resolutions
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import RESOLUTION_REJECTED, SETTLED, condition, in_conflict

_SAY_NOTHING = (Reason.UNKNOWN, Reason.ABSENT_SO_FAR, Reason.LEASE_LAPSED)


def objection(
    effect: Effect, resolution: Resolution, now: datetime, *, store_result: bool
) -> str | None:
    """Why not to write it: the operator would reject it, or it would erase another's word."""
    if rejection := resolutions.rejection(effect, resolution, now, store_result=store_result):
        return rejection[1]
    return _erases_anothers(effect, resolution)


def raises_conflict(effect: Effect, resolution: Resolution) -> bool:
    """It will be rejected, and is still worth writing: that stops a repeat of the call."""
    is_free = _erases_anothers(effect, resolution) is None
    return is_free and resolutions.says_a_failed_attempt_acted(effect, resolution)


def _erases_anothers(effect: Effect, resolution: Resolution) -> str | None:
    waiting = effect.spec.resolution
    if waiting is None or waiting.by == resolution.by:
        return None
    return f"{waiting.by} has resolved it as {waiting.outcome}, and that waits for the operator."


def news_since(effect: Effect, seen: int) -> str | None:
    """What has been learnt since the history had `seen` entries."""
    history = effect.status.history
    if seen > len(history):
        return f"its history has {len(history)} entries, and not the {seen} that you saw."
    news = next((e for e in reversed(history[seen:]) if e.reason not in _SAY_NOTHING), None)
    return f"since you looked, its history has gained {news.reason}." if news else None


class Stamp(NamedTuple):
    """All of a record that could change a person's mind, short enough for a form to carry."""

    seen: int
    """The length of the history."""
    work: str
    observed: str

    @classmethod
    def of(cls, effect: Effect) -> Self:
        status = effect.status
        work = effect.record_id, effect.spec.attempt.id, status.lease_expires_at, status.facts
        return cls(len(status.history), _digest(work), _digest(status.observed))

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises `ValueError`."""
        seen, work, observed = text.split(".")
        return cls(abs(int(seen)), work, observed)

    def __str__(self) -> str:
        return f"{self.seen}.{self.work}.{self.observed}"

    def change(self, effect: Effect) -> str | None:
        if news := news_since(effect, self.seen):
            return news
        now = Stamp.of(effect)
        if now.observed != self.observed:
            return "since you looked, another call has run under mode: Observe."
        return None if now.work == self.work else "a worker was heard from since you looked."


def _digest(value: object) -> str:
    text = json.dumps(to_jsonable_python(value), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def change_since(checked: Effect, effect: Effect) -> str | None:
    """What has happened between the check and the write that could change a person's mind."""
    return Stamp.of(checked).change(effect)


def stands(effect: Effect, resolution: Resolution, *, store_result: bool) -> bool:
    """The record already says this, so that writing it would add nothing."""
    if resolution.attempt != effect.spec.attempt.number:
        return False
    if resolution.outcome not in SETTLED:
        is_quiet = effect.status.attention is None and effect.status.state not in SETTLED
        return is_quiet and was_recorded(effect, resolution, 0)
    if resolutions.amends(effect, resolution):
        return not store_result and lost_its_result(effect, resolution)
    return effect.status.state == resolution.outcome and not in_conflict(effect)


def lost_its_result(effect: Effect, resolution: Resolution) -> bool:
    """Whether it was recorded without its result, which the policy does not store."""
    dropped = condition(effect, resolutions.RESULT_NOT_STORED)
    if dropped is None or resolution.result is None:
        return False
    then = (entry for entry in effect.status.history if entry.at == dropped.last_transition_time)
    return any(_is_record_of(entry, resolution) for entry in then)


def was_recorded(effect: Effect, resolution: Resolution, since: int) -> bool:
    return any(_is_record_of(entry, resolution) for entry in effect.status.history[since:])


def _is_record_of(entry: Entry, resolution: Resolution) -> bool:
    if entry.source is not Source.RESOLUTION or entry.reason == Reason.CONTRADICTED:
        return False
    outcome = "AMBIGUOUS" if entry.reason == Reason.CANNOT_TELL else entry.state
    said = (resolution.by, resolution.attempt, resolution.outcome, resolution.reason)
    return (entry.by, entry.attempt, outcome, entry.message) == said


def why_not_recorded(effect: Effect) -> str:
    """For a resolution that has left `spec.resolution` without entering the history."""
    rejected = condition(effect, RESOLUTION_REJECTED)
    if rejected is None or effect.spec.resolution is not None:
        return "it was withdrawn or replaced before the operator saw it."
    return f"{rejected.reason}: {rejected.message}"
