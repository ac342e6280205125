"""A resolution from its author's side: whether to write it, and what became of it."""

import hashlib
import json
import re
from datetime import datetime
from typing import NamedTuple, Self

from pydantic_core import to_jsonable_python

from kubeffect.api.effect import Effect, Entry, Resolution, Source
from kubeffect.core.effects import resolutions, workers
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import RESOLUTION_REJECTED, SETTLED, condition, in_conflict

_SAY_NOTHING = (Reason.UNKNOWN, Reason.ABSENT_SO_FAR, Reason.LEASE_LAPSED)
_STAMP = re.compile(r"[1-9][0-9]{0,8}\.[0-9]{1,9}\.[01](\.[0-9a-f]{24}){3}")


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

    attempt: int
    seen: int
    """The length of the history."""
    may_send: int
    """1 if its worker could still send."""
    record: str
    work: str
    observed: str

    @classmethod
    def of(cls, effect: Effect) -> Self:
        attempt, status = effect.spec.attempt, effect.status
        work = attempt.id, status.lease_expires_at, status.facts
        digests = map(_digest, (effect.record_id, work, status.observed))
        return cls(attempt.number, len(status.history), int(workers.may_send(effect)), *digests)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        if not _STAMP.fullmatch(text):
            return None
        attempt, seen, may_send, *digests = text.split(".")
        return cls(int(attempt), int(seen), int(may_send), *digests)

    def __str__(self) -> str:
        return ".".join(map(str, self))

    def is_of(self, effect: Effect) -> bool:
        return self.record == _digest(effect.record_id)

    def change(self, effect: Effect) -> str | None:
        now = Stamp.of(effect)
        if now.record != self.record:
            return "since you looked, its record was deleted and made again."
        if news := news_since(effect, self.seen):
            return news
        if now.attempt != self.attempt:
            return f"since you looked, attempt {now.attempt} has replaced the one that you read."
        if now.observed != self.observed:
            return "since you looked, another call has run under mode: Observe."
        return None if now.work == self.work else "a worker was heard from since you looked."

    def worker_ended(self, *, may_send_now: bool) -> str | None:
        """News only to someone who says that nothing was sent, and who would now get no warning."""
        if self.may_send and not may_send_now:
            return "its worker has ended since you looked, and may have sent the call first."
        return None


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
    is_as_final = bool(entry.permanent) == bool(resolution.permanent)
    return is_as_final and (entry.by, entry.attempt, outcome, entry.message) == said


def why_not_recorded(effect: Effect) -> str:
    """For a resolution that has left `spec.resolution` without entering the history."""
    rejected = condition(effect, RESOLUTION_REJECTED)
    if rejected is None or effect.spec.resolution is not None:
        return "it was withdrawn or replaced before the operator saw it."
    return f"{rejected.reason}: {rejected.message}"
