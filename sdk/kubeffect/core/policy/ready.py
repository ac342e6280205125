"""Ready work: a call that was held up has its answer, and somebody should call again.

`status.ready` is written with the answer itself, so that a store can find the few among the many.
An approval is not written there, since it expires and an approver may not change the status.
"""

import hashlib
import json
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from kubeffect.api.effect import Effect, Ready, Source, State
from kubeffect.api.policy import Approvals, EffectPolicySpec
from kubeffect.core.effects import attention, history
from kubeffect.core.effects.resolutions import disputes_failure, is_free
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.policy import approvals, retries


class ReadyReason(StrEnum):
    COMMITTED = "Committed"
    FAILED = "Failed"
    GIVEN_UP = attention.GIVEN_UP
    APPROVED = "Approved"
    DENIED = "Denied"


class Readiness(NamedTuple):
    reason: ReadyReason
    since: datetime


def readiness(effect: Effect, terms: Approvals, now: datetime) -> Readiness | None:
    """`terms` are those of the policy that governs it now."""
    ready = _of_request(effect) if is_approved(effect, terms, now) else effect.status.ready
    if ready is None or ready.acknowledged:
        return None
    if effect.status.state is State.EXECUTING:
        now = max(now, ready.at)  # Whoever saw its lease lapse may have a clock ahead of ours.
    if (reason := _reason(effect, terms, now)) is None:
        return None
    # A later attempt hides it, unless that has failed and left the work where it was.
    is_hidden = ready.attempt_id != effect.spec.attempt.id and reason is not ReadyReason.FAILED
    return None if is_hidden else Readiness(reason, ready.at)


def may_resume(policy: EffectPolicySpec | None) -> bool:
    """Under `mode: Observe` nothing replays, so to call again would be to act again."""
    return policy is None or not policy.observes


def is_approved(effect: Effect, terms: Approvals, now: datetime) -> bool:
    """Whether a request waits only for its caller. An approval expires with no write."""
    is_open = approvals.is_pending(effect) and is_free(effect) and not retries.block_of(effect)
    return is_open and approvals.enough(effect, terms, "", now) is not None


def is_shown(read: Effect, now: datetime) -> bool:
    """Whether its reader can have seen a readiness, under whatever terms of approval."""
    return approvals.is_pending(read) or readiness(read, Approvals(), now) is not None


def digest(effect: Effect) -> str:
    """Tells its latest readiness from every other, of this record or of one made again."""
    answer = latest(effect)
    said = answer and (answer.attempt_id, answer.at.timestamp(), answer.approvals_digest)
    return hashlib.sha256(json.dumps([effect.metadata.uid, said]).encode()).hexdigest()[:16]


def acknowledge(seen: str, effect: Effect) -> Effect | None:
    """Clears the readiness with that `digest`, and no later one."""
    answer = latest(effect)
    if answer is None or answer.acknowledged or digest(effect) != seen:
        return None
    return effect.with_status(ready=answer.replace(acknowledged=True))


def before_start(effect: Effect) -> Effect:
    """A request's start uses up its approvals, and may yet fail."""
    return effect.with_status(ready=_of_request(effect))


def latest(effect: Effect) -> Ready | None:
    """What an acknowledgement of this record is about."""
    return _of_request(effect) if approvals.is_pending(effect) else effect.status.ready


def _of_request(effect: Effect) -> Ready | None:
    if not (given := effect.spec.approvals):
        return None
    text = json.dumps({user: each.to_dict() for user, each in given.items()}, sort_keys=True)
    ready = Ready(
        attempt_id=effect.spec.attempt.id,
        at=max(each.at for each in given.values()),
        approvals_digest=hashlib.sha256(text.encode()).hexdigest(),
        acknowledged=False,
    )
    stored = effect.status.ready
    return stored if stored and stored.replace(acknowledged=False) == ready else ready


def _reason(effect: Effect, terms: Approvals, now: datetime) -> ReadyReason | None:
    state = effect.status.state
    if in_conflict(effect) or disputes_failure(effect):
        return None
    if state is State.COMMITTED:
        return ReadyReason.COMMITTED
    if state is State.FAILED:
        entries = history.entries_of(effect, effect.spec.attempt.number)
        was_denied = any(entry.source is Source.APPROVER for entry in entries)
        return ReadyReason.DENIED if was_denied else ReadyReason.FAILED
    if is_approved(effect, terms, now):
        return ReadyReason.APPROVED
    return ReadyReason.GIVEN_UP if attention.is_given_up(effect, now) else None
