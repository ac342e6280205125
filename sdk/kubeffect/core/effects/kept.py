"""A `present` that came while its attempt was running, and is kept for the doubt that may come."""

from datetime import datetime

from kubeffect.api.effect import Effect, State
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import advance, in_conflict, known_state


def settle(effect: Effect, now: datetime) -> Effect | None:
    """Whoever first meets the doubt does this: its worker, a caller or the operator."""
    if known_state(effect, now) is not State.AMBIGUOUS or in_conflict(effect):
        return None
    entries = history.entries_of(effect, effect.spec.attempt.number)
    kept = [e for e in entries if e.reason == Reason.PRESENT and e.state is State.EXECUTING]
    if not kept:
        return None
    # A later one is listed only if it adds a result.
    entry = kept[-1].replace(at=now, state=State.COMMITTED, result=None)
    return advance(effect.with_status(result=kept[-1].result), entry)
