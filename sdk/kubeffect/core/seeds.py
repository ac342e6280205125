"""What the word that a call was made before kubeffect does to its key. It never frees one."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from kubeffect.api.base import Metadata
from kubeffect.api.effect import AttemptSpec, Effect, EffectSpec, EffectStatus, Entry, Source, State
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import ANY_ARGUMENTS
from kubeffect.core.effects.keys import effect_name, idempotency_key
from kubeffect.core.effects.resolutions import is_same_result
from kubeffect.core.effects.transitions import contradict, has_live_lease, in_conflict, known_state

WAIT_FOR_A_CALL = timedelta(seconds=5)


@dataclass(frozen=True, slots=True)
class Seed:
    action: str
    key: str
    result: str | None = None
    """JSON text."""
    policy: str | None = None
    """The policy that names the action, and whose `retain` applies."""


class SeedOutcome(Enum):
    CREATED = auto()
    UNCHANGED = auto()
    OTHER_RESULT = auto()
    """It is committed, and keeps the result that it has, or has none."""
    CONFLICT = auto()
    OVERRULED = auto()
    """A person has weighed this seed, and said that the call was not made."""
    OTHER_ACTION = auto()
    HISTORY_FULL = auto()


def decide_seed(
    seed: Seed, namespace: str, current: Effect | None, user: str, now: datetime
) -> tuple[SeedOutcome, Effect | None]:
    """What becomes of the seed, and what to write, if anything."""
    if current is None:
        return SeedOutcome.CREATED, _seeded(seed, namespace, user, now)
    if (current.spec.action, current.spec.key) != (seed.action, seed.key):
        return SeedOutcome.OTHER_ACTION, None
    is_weighed = any(
        entry.reason == Reason.SEEDED and seed.result in (None, entry.result)
        for entry in current.status.history
    )
    if is_weighed and in_conflict(current):
        return SeedOutcome.CONFLICT, None
    if current.status.state is State.COMMITTED:
        is_same = seed.result is None or is_same_result(seed.result, history.stored_result(current))
        return SeedOutcome.UNCHANGED if is_same else SeedOutcome.OTHER_RESULT, None
    if is_weighed:
        return SeedOutcome.OVERRULED, None
    if not history.has_room_for_an_extra(current):
        return SeedOutcome.HISTORY_FULL, None
    # An attempt that runs, or is in doubt, may yet turn out not to have acted. Only a Conflict
    # keeps that from freeing the key.
    why = (
        f"A seed says that this call was made outside kubeffect, and attempt "
        f"{current.spec.attempt.number} was {known_state(current, now)}."
    )
    entry = history.new_entry(current, Source.RESTORE, Reason.SEEDED, user, now)
    entry = entry.replace(message=why, result=seed.result, arguments_digest=ANY_ARGUMENTS)
    return SeedOutcome.CONFLICT, contradict(current, entry, why)


def may_commit_soon(effect: Effect, now: datetime) -> bool:
    """The seed may be of this very attempt, and then a Conflict would call a person for nothing."""
    claims = history.entries_of(effect, effect.spec.attempt.number)
    is_old = any(e.reason == Reason.CLAIMED and now >= e.at + WAIT_FOR_A_CALL for e in claims)
    return has_live_lease(effect, now) and not is_old


def was_created_by_seed(effect: Effect) -> bool:
    """No worker ever held the attempt of such a record."""
    return effect.spec.attempt.arguments_digest == ANY_ARGUMENTS


def _seeded(seed: Seed, namespace: str, user: str, now: datetime) -> Effect:
    name = effect_name(seed.key)
    attempt = AttemptSpec(
        number=1,
        id=f"seeded-{name}",  # Not random, so that two seedings of a key agree at an import.
        by=user,
        arguments_digest=ANY_ARGUMENTS,
        idempotency_key=idempotency_key(namespace, seed.key, 1),
        policy=seed.policy,
    )
    state = State.COMMITTED
    entry = Entry(
        at=now, by=user, attempt=1, source=Source.RESTORE, reason=Reason.SEEDED, state=state
    )
    return Effect(
        metadata=Metadata(name=name, namespace=namespace),
        spec=EffectSpec(action=seed.action, key=seed.key, attempt=attempt),
        status=EffectStatus(state=state, result=seed.result, history=(entry,)),
    )
