"""When "not found" means "never": the worker cannot send, and the provider had time or said so."""

import hashlib
import json
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import TypeVar

from kubeffect.api.effect import Check, Effect, State
from kubeffect.api.observation import Observation
from kubeffect.api.verifier import Strength
from kubeffect.core.effects import history, idempotency, write_keys
from kubeffect.core.effects.transitions import FACT_REPLACED, condition, has_live_lease

T = TypeVar("T")


@dataclass(frozen=True)
class _InProcess:
    """A `Check` that has no Job, and is never stored."""

    attempt: int
    attempt_id: str
    facts_digest: str | None
    quiet_since: datetime | None
    strength: Strength
    absence_is_final_after: int | None
    min_strength: Strength | None
    started_at: datetime


@dataclass(frozen=True)
class HookCheck(_InProcess):
    hook: str


@dataclass(frozen=True)
class PushedCheck(_InProcess):
    source: str


AnyCheck = Check | HookCheck | PushedCheck


class MissingProof(StrEnum):
    """Why an absence is not final, in the words that people are shown."""

    NOT_OVER = "The attempt may yet act."
    WORKER_MAY_SEND = "Its worker has not reported and is not known to be gone, so it may yet send."
    READ_TOO_SOON = "The read began before the last news of its worker."
    REPLACED_FACT = "The attempt replaced a fact, and nobody looked under the earlier value."
    OTHER_ATTEMPTS_REFUSAL = "The provider's refusal does not name this attempt in finalityFor."
    SEVERAL_WRITES = "The attempt made several writes, and this answer may speak for only one."
    RAN_UNCLAIMED = "Under mode: Observe another call ran beside it, so only a person can say."
    CAME_UNDER_LEASE = "This refusal first came while its worker could still send again."
    NO_REFUSAL = "A pushed absence is final only with the provider's refusal, in finalityRef."
    NO_WINDOW = "It has no absenceIsFinalAfter, and the provider gave no refusal."
    WINDOW_OPEN = "Its absenceIsFinalAfter had not passed."


def facts_digest(effect: Effect) -> str | None:
    if not effect.status.facts:
        return None
    return hashlib.sha256(json.dumps(effect.status.facts, sort_keys=True).encode()).hexdigest()


def window_for_own_code(effect: Effect, window: T | None) -> T | None:
    """Nobody sees where a hook or a pod looks, and the attempt's key finds only its first write."""
    return None if write_keys.has_several(effect.status.facts) else window


def missing_proof(
    effect: Effect, check: AnyCheck, absence: Observation, now: datetime
) -> MissingProof | None:
    """`None` if the absence is final."""
    may_yet_act = has_live_lease(effect, now) or effect.status.state is State.PENDING_APPROVAL
    if check.attempt_id != effect.spec.attempt.id or may_yet_act:
        return MissingProof.NOT_OVER
    if history.ran_unclaimed(effect):
        return MissingProof.RAN_UNCLAIMED
    # A worker that came back during the read may have bound other facts, and sent under them.
    if check.facts_digest != facts_digest(effect):
        return MissingProof.READ_TOO_SOON
    if condition(effect, FACT_REPLACED):
        return MissingProof.REPLACED_FACT
    if is_aborted_transaction(check, absence):
        return None
    if (quiet_since := history.quiet_since(effect)) is None:
        return MissingProof.WORKER_MAY_SEND
    # The read and the end are dated by two clients, and the CRD's rules compare the dates too.
    gone = history.worker_gone(effect)
    if check.quiet_since != quiet_since or (gone and check.started_at < gone.at):
        return MissingProof.READ_TOO_SOON
    return _missing_finality(effect, check, absence, quiet_since)


def _missing_finality(
    effect: Effect, check: AnyCheck, absence: Observation, quiet_since: datetime
) -> MissingProof | None:
    """The worker cannot send, but the provider may yet act on what it has."""
    early = (e.finality_ref for e in history.evidence_of(effect, check.attempt) if e.under_lease)
    if isinstance(check, PushedCheck) and absence.finality_ref in early:
        return MissingProof.CAME_UNDER_LEASE
    has_several_writes = write_keys.has_several(effect.status.facts)
    if is_refused(effect, absence) and not has_several_writes:
        return None
    window = None if absence.needs_finality_ref else check.absence_is_final_after
    if window and check.started_at >= quiet_since + timedelta(seconds=window):
        return None
    if has_several_writes and not window:
        return MissingProof.SEVERAL_WRITES
    if _has_refusal(absence) and not has_several_writes:
        return MissingProof.OTHER_ATTEMPTS_REFUSAL
    if isinstance(check, PushedCheck):
        return MissingProof.NO_REFUSAL
    return MissingProof.WINDOW_OPEN if window else MissingProof.NO_WINDOW


def is_aborted_transaction(check: AnyCheck, absence: Observation) -> bool:
    """Whatever its worker does, a transaction that has aborted never commits."""
    return isinstance(check, Check) and bool(check.asks_transaction) and _has_refusal(absence)


def _has_refusal(absence: Observation) -> bool:
    return bool((absence.finality_ref or "").strip())


def is_refused(effect: Effect, absence: Observation) -> bool:
    """Whether the provider's refusal is of this attempt, and could be of no other."""
    attempt = effect.spec.attempt
    names: set[str | None] = {attempt.id}
    if idempotency.is_new(effect):
        names |= {attempt.idempotency_key} | ({None} if attempt.number == 1 else set())
    return _has_refusal(absence) and absence.finality_for in names
