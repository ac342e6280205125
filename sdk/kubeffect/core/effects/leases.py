"""A running attempt's lease: its holder extends it, and the operator reports its lapse."""

from collections.abc import Iterable
from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import Attention, Effect, State
from kubeffect.api.times import format_time
from kubeffect.core.effects.arguments import storable
from kubeffect.core.effects.transaction_fact import NOT_ALONE
from kubeffect.core.effects.transitions import (
    FACT_REPLACED,
    LEASE_EXPIRED,
    RESOLUTION_OVERTAKEN,
    as_ready,
    condition,
    give_up,
    has_lapsed,
    in_conflict,
    with_condition,
    without_condition,
)


def is_running(effect: Effect, attempt_id: str) -> bool:
    return effect.status.state is State.EXECUTING and effect.spec.attempt.id == attempt_id


def renew(effect: Effect, attempt_id: str, until: datetime, now: datetime) -> Effect | None:
    expiry = effect.status.lease_expires_at
    if not is_running(effect, attempt_id) or until <= now or (expiry and until <= expiry):
        return None
    if has_lapsed(effect, now):  # A caller may have been told of a doubt, and await the report.
        effect = as_ready(effect, now)
    attention = Attention.CONFLICT if in_conflict(effect) else None
    effect = heard_from_worker(without_condition(effect, LEASE_EXPIRED), now)
    return effect.with_status(lease_expires_at=until, attention=attention)


def bind(effect: Effect, attempt_id: str, facts: Json, now: datetime) -> Effect | None:
    if not is_running(effect, attempt_id):
        return None
    if replaced := _replaced(effect.status.facts or {}, facts):
        message = f"The attempt bound {replaced} again, and may have sent under the earlier value."
        effect = with_condition(effect, FACT_REPLACED, "BoundAgain", message, now)
    return heard_from_worker(effect, now).with_status(facts=facts)


def bind_each(
    effect: Effect, attempt_id: str, binds: Iterable[Json], now: datetime
) -> Effect | None:
    """Add these to the facts, one after another, so that a value that was replaced is noticed."""
    bound = None
    for facts in binds:
        effect = bound or effect
        bound = bind(effect, attempt_id, storable((effect.status.facts or {}) | facts), now)
    return bound


def _replaced(before: Json, after: Json) -> str | None:
    """An integration goes by way of `NOT_ALONE`, and on only if the earlier send did nothing."""
    for name, value in before.items():
        if after.get(name) != value and NOT_ALONE not in (value, after.get(name)):
            return name
    return None


def heard_from_worker(effect: Effect, now: datetime) -> Effect:
    """A resolution that still waits for the operator was written without knowing of this."""
    if effect.spec.resolution is None:
        return effect
    message = "A worker was heard from after the resolution was written."
    return with_condition(effect, RESOLUTION_OVERTAKEN, "WorkerActive", message, now)


def note_lapse(effect: Effect, now: datetime) -> Effect | None:
    if not has_lapsed(effect, now) or condition(effect, LEASE_EXPIRED):
        return None
    ended = (effect.status.lease_expires_at or now).replace(microsecond=0)
    message = (
        f"Attempt {effect.spec.attempt.number} has not reported, and its lease ended at "
        f"{format_time(ended)}. It may or may not have taken effect."
    )
    effect = with_condition(effect, LEASE_EXPIRED, "NotRenewed", message, now)
    if effect.spec.attempt.silent:
        return give_up(effect, now)
    return effect.with_status(attention=effect.status.attention or Attention.LEASE_EXPIRED)
