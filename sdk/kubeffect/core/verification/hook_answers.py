"""When a caller may ask its own hook, and which of its answers are written."""

from datetime import datetime

from kubeffect.api.effect import Effect, State, Verdict
from kubeffect.api.observation import Observation
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import in_conflict, known_state
from kubeffect.core.verification import findings
from kubeffect.core.verification.evidence import obstacle
from kubeffect.core.verification.finality import HookCheck


def may_ask(effect: Effect, now: datetime) -> bool:
    """There is a doubt that evidence could settle, and no person's word is waiting."""
    is_open = known_state(effect, now) is State.AMBIGUOUS and not in_conflict(effect)
    return is_open and effect.spec.resolution is None and obstacle(effect, now) is None


def record(
    effect: Effect,
    check: HookCheck,
    observation: Observation,
    user: str,
    now: datetime,
    *,
    store_result: bool,
) -> Effect | None:
    """Leaves the operator's check, count and answer alone, and writes nothing twice."""
    finding = findings.weigh(effect, check, observation, now)
    is_wanted = check.attempt_id == effect.spec.attempt.id and may_ask(effect, now)
    if finding.verdict is Verdict.INDETERMINATE and not is_wanted:
        return None
    if finding.reason is Reason.FINALLY_ABSENT and effect.spec.resolution is not None:
        return None  # The retry would overtake a person, who may know that it did act.
    changed = findings.with_finding(effect, finding, user, now, store_result=store_result)
    return None if changed == effect else changed
