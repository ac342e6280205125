"""Whether an Effect needs attention and since when, or its doubt was given up."""

from datetime import datetime
from itertools import takewhile

from kubeffect.api.effect import Attention, Effect, Source, State
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.leases import note_lapse
from kubeffect.core.effects.transitions import CONFLICT, condition, known_state

DOUBTS = (Attention.OUTCOME_UNKNOWN, Attention.LEASE_EXPIRED, Attention.CONFLICT)
GIVEN_UP = "GivenUp"


def attention_of(effect: Effect, now: datetime) -> Attention | None:
    """With a lapsed lease, whether or not the operator has reported it."""
    return (note_lapse(effect, now) or effect).status.attention


def is_given_up(effect: Effect, now: datetime) -> bool:
    """By a person who cannot tell, or under `onDoubt: Silent`."""
    return known_state(effect, now) is State.AMBIGUOUS and attention_of(effect, now) is None


def is_silent(effect: Effect, now: datetime) -> bool:
    """Given up with nobody having looked at it, so `pauseAfter` still counts it."""
    entries = history.entries_of(effect, effect.spec.attempt.number)
    was_looked_at = any(entry.reason == Reason.CANNOT_TELL for entry in entries)
    return is_given_up(effect, now) and not was_looked_at


def since(effect: Effect) -> datetime | None:
    """`None` if it needs none. It is read from the record, so every reader agrees."""
    if effect.status.attention is None:
        return None
    return _began(effect) or effect.metadata.creation_timestamp


def _began(effect: Effect) -> datetime | None:
    status = effect.status
    if conflict := condition(effect, CONFLICT):
        return conflict.last_transition_time
    if status.attention is Attention.LEASE_EXPIRED:
        return status.lease_expires_at
    if status.attention is Attention.AWAITING_APPROVAL:
        return next((e.at for e in reversed(status.history) if e.source is Source.CALLER), None)
    # Checks that settle nothing add entries, and must not make an old doubt look new.
    unchanged = list(takewhile(lambda e: e.state is status.state, reversed(status.history)))
    if not unchanged:
        return None
    first = unchanged[-1]
    if first.state is State.AMBIGUOUS and first.reason == Reason.LEASE_LAPSED:
        return status.lease_expires_at or first.at
    return first.at
