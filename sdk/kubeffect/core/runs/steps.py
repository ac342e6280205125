"""Where each step of a run stands, by its note on the run and by its Effect."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from kubeffect.api.effect import Effect, State
from kubeffect.api.observation import Observed
from kubeffect.api.run import EffectRun, Profile, Step
from kubeffect.core.effects import history
from kubeffect.core.effects.identity import Identity, is_same_call
from kubeffect.core.effects.resolutions import disputes_failure
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.policy import approvals, retries
from kubeffect.core.verification.confirmation import confirmed, meets
from kubeffect.core.verification.profiles import NEEDED_STRENGTH

Effects = Mapping[str, Effect]
"""Those of a run's steps that exist, by name."""


class StepOutcome(StrEnum):
    COMMITTED = "committed"
    MISMATCHED = "mismatched"
    IN_DOUBT = "in_doubt"
    IN_CONFLICT = "in_conflict"
    UNACCOUNTED = "unaccounted"
    LOST = "lost"
    FAILED = "failed"
    AWAITING_APPROVAL = "awaiting_approval"
    DENIED = "denied"
    REFUSED = "refused"


NOT_LANDED = (
    StepOutcome.FAILED,
    StepOutcome.AWAITING_APPROVAL,
    StepOutcome.DENIED,
    StepOutcome.REFUSED,
)
UNSETTLED = (StepOutcome.IN_DOUBT, StepOutcome.IN_CONFLICT, StepOutcome.LOST)


@dataclass(frozen=True)
class StepState:
    """What is known about one step."""

    step: Step
    effect: Effect | None
    standing: StepOutcome

    @property
    def compensates(self) -> str | None:
        """The name of the Effect that it undoes."""
        return self.effect.spec.attempt.compensates if self.effect else None

    @property
    def is_unintended(self) -> bool:
        """A verifier saw a duplicate or a wrong value, and has not confirmed it since."""
        if self.effect is None or confirmed(self.effect):
            return False
        found = history.evidence_of(self.effect, self.effect.spec.attempt.number)
        return any(each.observed is Observed.CONFLICTING for each in found)

    @property
    def retry_block(self) -> retries.RetryBlock | None:
        """Why its Effect will not take the same call again."""
        return retries.block_of(self.effect, Identity.of(self.step)) if self.effect else None

    def is_confirmed_for(self, profile: Profile) -> bool:
        """Under Demo, by evidence of any strength."""
        if self.effect is None or self.standing is not StepOutcome.COMMITTED:
            return False
        return is_confirmed(self.effect, profile)


def is_confirmed(effect: Effect, profile: Profile) -> bool:
    return meets(confirmed(effect), NEEDED_STRENGTH[profile])


def known_steps(run: EffectRun, effects: Effects) -> list[StepState]:
    found = ((step, effects.get(step.effect)) for step in run.status.steps)
    return [StepState(step, effect, _standing(step, effect)) for step, effect in found]


def undone(steps: list[StepState], profile: Profile) -> set[str]:
    """The Effects that have a confirmed undo, which nothing has tried to undo in its turn."""
    undos = [known for known in steps if known.compensates and known.standing not in NOT_LANDED]
    targets = {known.compensates for known in undos}
    return {
        known.compensates
        for known in undos
        if known.compensates
        and known.is_confirmed_for(profile)
        and known.step.effect not in targets
    }


def unfinished(run: EffectRun, effects: Effects) -> StepState | None:
    """A step of this attempt whose call cannot have returned, since that waits for confirmation."""
    if (profile := run.spec.profile) is Profile.DEMO:
        return None
    waiting = (StepOutcome.UNACCOUNTED, StepOutcome.IN_DOUBT, StepOutcome.COMMITTED)
    found = (
        known
        for known in known_steps(run, effects)
        if known.step.attempt == run.spec.attempt.number
        and known.standing in waiting
        and not known.is_confirmed_for(profile)
    )
    return next(found, None)


def is_held(run: EffectRun, now: datetime) -> bool:
    """Whether its lease is live. An ended run has none."""
    expiry = run.status.lease_expires_at
    return expiry is not None and now < expiry


def _standing(step: Step, effect: Effect | None) -> StepOutcome:
    if effect is None:
        if step.receipt:
            return StepOutcome.LOST
        return StepOutcome.REFUSED if step.refusal else StepOutcome.UNACCOUNTED
    if in_conflict(effect):
        return StepOutcome.IN_CONFLICT
    state, spec = effect.status.state, effect.spec
    if state in (State.EXECUTING, State.AMBIGUOUS) or disputes_failure(effect):
        return StepOutcome.IN_DOUBT
    if state is State.COMMITTED:
        is_same = is_same_call(Identity.of(step), history.owner(effect))
        is_own = is_same and spec.action == step.action
        return StepOutcome.COMMITTED if is_own else StepOutcome.MISMATCHED
    if approvals.denial_of(effect, Identity.of(step)):
        return StepOutcome.DENIED
    return StepOutcome.FAILED if state is State.FAILED else StepOutcome.AWAITING_APPROVAL
