"""What a person's resolution does to the record."""

import json
from datetime import datetime

from kubeffect.api.effect import MAX_RESULT_BYTES, Effect, Entry, Resolution, Source, State
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.leases import note_lapse
from kubeffect.core.effects.transitions import (
    CONFLICT,
    NOT_ACTED,
    RESOLUTION_OVERTAKEN,
    RESOLUTION_REJECTED,
    SETTLED,
    advance,
    condition,
    contradict,
    has_live_lease,
    in_conflict,
    with_condition,
    without_condition,
)


def answer(effect: Effect, now: datetime, *, store_result: bool) -> Effect | None:
    """Record `spec.resolution` or reject it, and remove it in the same write."""
    resolution = effect.spec.resolution
    if resolution is None:
        return None
    objection = rejection(effect, resolution, now)
    effect = effect.replace(spec=effect.spec.replace(resolution=None))
    effect = without_condition(effect, RESOLUTION_OVERTAKEN, RESOLUTION_REJECTED)
    entry = history.new_entry(effect, Source.RESOLUTION, Reason.RESOLVED, resolution.by, now)
    entry = entry.replace(attempt=resolution.attempt, message=resolution.reason)
    if objection is None:
        return _record(effect, resolution, entry, store_result)
    if says_a_failed_attempt_acted(effect, resolution) and history.has_room_for_an_extra(effect):
        why = f"{resolution.by} says that attempt {resolution.attempt} took effect after all."
        entry = history.with_arguments(entry, history.arguments_of(effect, resolution.attempt))
        effect = contradict(effect, entry.replace(reason=Reason.CONTRADICTED), why)
    reason, why = objection
    message = f"{_title(resolution.outcome, resolution.attempt)}{resolution.by}: {why}"
    return with_condition(effect, RESOLUTION_REJECTED, reason, message, now)


def has_rejected_commit(effect: Effect, attempt: int) -> bool:
    """Whether the last that a person said, though it was not recorded, is that it acted."""
    rejected = condition(effect, RESOLUTION_REJECTED)
    return rejected is not None and rejected.message.startswith(_title(State.COMMITTED, attempt))


def _title(outcome: str, attempt: int) -> str:
    return f"{outcome} for attempt {attempt} by "


def rejection(effect: Effect, resolution: Resolution, now: datetime) -> tuple[str, str] | None:
    """The code and the text of the first reason not to record a resolution."""
    status, latest, outcome = effect.status, effect.spec.attempt.number, resolution.outcome
    conflict, length = in_conflict(effect), len(status.history)
    is_final = status.state in SETTLED and not (conflict and outcome == status.state)
    objections = (
        (resolution.attempt != latest, "AnotherAttempt", f"the latest attempt is {latest}."),
        (has_live_lease(effect, now), "LeaseLive", "its worker still holds a live lease."),
        (
            status.state is State.PENDING_APPROVAL,
            "NotStarted",
            "it awaits approval, and has not run. To end the request, deny it.",
        ),
        (is_final, "AlreadySettled", f"it is already {status.state}."),
        (
            (conflict or resolution.seen is not None) and resolution.seen != length,
            "EvidenceNotSeen",
            f"there is evidence that you may not have seen. Read status.history, then resolve "
            f"again with seen: {length}.",
        ),
        (
            condition(effect, RESOLUTION_OVERTAKEN) is not None,
            "Overtaken",
            "its worker was heard from after you wrote this. Look again, then resolve again.",
        ),
        (
            resolution.result is not None and not is_storable_json(resolution.result),
            "InvalidResult",
            f"result must be JSON text of at most {MAX_RESULT_BYTES:,} bytes.",
        ),
        (
            outcome == State.AMBIGUOUS and not history.has_room_for_an_extra(effect),
            "HistoryFull",
            "its history has room only for COMMITTED or FAILED.",
        ),
    )
    return next(((reason, why) for applies, reason, why in objections if applies), None)


def says_a_failed_attempt_acted(effect: Effect, resolution: Resolution) -> bool:
    latest = effect.spec.attempt.number
    last_failed = latest if effect.status.state in NOT_ACTED else latest - 1
    return resolution.outcome == State.COMMITTED and resolution.attempt <= last_failed


def disputes_failure(effect: Effect) -> Resolution | None:
    """A waiting resolution that says that a call acted. It stops every claim."""
    resolution = effect.spec.resolution
    says_it_acted = resolution and resolution.outcome == State.COMMITTED
    return resolution if says_it_acted and effect.status.state in NOT_ACTED else None


def is_free(effect: Effect) -> bool:
    """Whether the record shows that no attempt acted, and nobody has said otherwise."""
    return effect.status.state in NOT_ACTED and not disputes_failure(effect)


def is_storable_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return len(text.encode()) <= MAX_RESULT_BYTES


def _record(effect: Effect, resolution: Resolution, entry: Entry, store_result: bool) -> Effect:
    outcome = State(resolution.outcome)
    if outcome is State.AMBIGUOUS:
        # Noting the lapse first keeps it from being reported as news afterwards.
        effect = advance(
            note_lapse(effect, entry.at) or effect, entry.replace(reason=Reason.CANNOT_TELL)
        )
        return effect if in_conflict(effect) else effect.with_status(attention=None)
    if resolution.new_idempotency_key:
        entry = entry.replace(reason=Reason.RESOLVED_WITH_NEW_KEY)
    if resolution.permanent:
        entry = history.as_permanent(entry, effect.spec.attempt)
    if store_result and effect.status.state is not State.COMMITTED:
        effect = effect.with_status(result=resolution.result)
    effect = without_condition(effect, CONFLICT).with_status(attention=None)
    return advance(effect, entry.replace(state=outcome))
