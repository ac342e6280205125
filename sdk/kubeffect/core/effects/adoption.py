"""What a record shows of seeding, and of the calls that ran under `mode: Observe`."""

from collections import Counter

from kubeffect.api.effect import Effect, State
from kubeffect.core.effects import history
from kubeffect.core.effects.identity import ANY_ARGUMENTS


def is_seeded(effect: Effect) -> bool:
    is_committed = effect.status.state is State.COMMITTED
    return is_committed and history.owner(effect).arguments_digest == ANY_ARGUMENTS


def would_replay(effect: Effect) -> int:
    """How many calls ran under `mode: Observe` that Enforce would have given the stored result."""
    observed = effect.status.observed
    return (observed and observed.would_replay) or 0


def would_refuse(effect: Effect) -> Counter[str]:
    """How many calls ran under `mode: Observe` that Enforce would have refused, by reason."""
    observed = effect.status.observed
    reasons = Counter(observed.would_refuse if observed else None)
    if reason := effect.spec.attempt.would_refuse:
        reasons[reason] += 1
    return +reasons
