"""A caller's claim, and how it stands to the record of its key."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import AttemptSpec, Effect, State
from kubeffect.api.worker import Worker
from kubeffect.core.effects import history
from kubeffect.core.effects.callers import Caller
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.identity import Identity, is_same_call
from kubeffect.core.effects.resolutions import is_free
from kubeffect.core.effects.transitions import has_live_lease, in_conflict
from kubeffect.core.messages.display import visible
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import AWAITING_APPROVAL, Denial, Grant, for_attempt
from kubeffect.core.policy.retries import RetryBlock
from kubeffect.core.seeds import was_created_by_seed


@dataclass(frozen=True)
class Claim:
    subject: Subject
    action: str
    identity: Identity
    attempt_id: str
    user: str
    host: str
    decision: Grant | Denial
    trace_id: str | None = None
    has_waited: bool = False
    """Such a caller never replaces an approval request, or two would overwrite each other."""
    compensates: str | None = None
    idempotency: IdempotencyOptions = field(default_factory=IdempotencyOptions)
    context: Json = field(default_factory=dict)
    caller: Caller | None = None
    worker: Worker | None = None
    has_ended: Callable[[AttemptSpec], bool | None] = lambda attempt: None
    """What the caller's machine shows of another attempt's worker."""

    @property
    def observes(self) -> bool:
        return isinstance(self.decision, Grant) and self.decision.policy.spec.observes


def is_own(claim: Claim, effect: Effect) -> bool:
    return effect.spec.attempt.id == claim.attempt_id


def may_have_acted(claim: Claim, effect: Effect) -> bool:
    """Whether the record shows another attempt that did, or may have."""
    return not (is_own(claim, effect) or is_free(effect))


def may_execute(claim: Claim, effect: Effect, now: datetime) -> bool:
    return is_own(claim, effect) and has_live_lease(effect, now) and not in_conflict(effect)


def with_past_denials(claim: Claim, effect: Effect | None) -> Claim:
    if effect and isinstance(claim.decision, Grant) and approvals.was_ever_denied(effect):
        return replace(claim, decision=replace(claim.decision, follows_denial=True))
    return claim


def decision_for(claim: Claim, effect: Effect | None) -> Grant | Denial:
    if effect is None:
        return for_attempt(claim.decision, 1)
    if denial := approvals.denial_of(effect, claim.identity):
        return denial
    number = effect.spec.attempt.number + (0 if joins_request(claim, effect) else 1)
    decision, refused = for_attempt(claim.decision, number), _permanent_refusal(claim, effect)
    if isinstance(decision, Denial) or (refused and not claim.observes):
        return refused or decision
    if refused:  # The store takes this claim under no other reason.
        decision = replace(decision, would_refuse=refused.reason)
    if not history.has_room_for_a_claim(effect):
        message = (
            "Its history has no room for another doubt, so it may not run. No attempt has acted: "
            "mend what makes them fail, then have an administrator delete this Effect."
        )
        return Denial(RetryBlock.HISTORY_FULL.value, message)
    if decision.follows_denial and claim.observes:
        # Nobody would wait for a request, and the store takes no other claim after a denial.
        return Denial(AWAITING_APPROVAL, "A person has denied a call under this key.")
    return decision


def _permanent_refusal(claim: Claim, effect: Effect) -> Denial | None:
    if (entry := history.permanent_refusal(effect, claim.identity)) is None:
        return None
    why = f" ({visible(entry.message)})" if entry.message else ""
    message = (
        f"Attempt {entry.attempt} was refused for good{why}, so these arguments are not tried "
        "again. A call with other arguments may run."
    )
    return Denial(RetryBlock.PERMANENT.value, message)


def joins_request(claim: Claim, effect: Effect) -> bool:
    """A request stands until its arguments change, or a changed policy asks for something else."""
    request, grant = effect.spec.attempt, claim.decision
    if not approvals.is_pending(effect) or _has_other_arguments(claim, request):
        return False
    if isinstance(grant, Denial) or was_made_under(request, grant):
        return True
    asked = (request.approvals_required, request.arguments)
    return asked == (approvals_required(grant), grant.recorded)


def _has_other_arguments(claim: Claim, request: AttemptSpec) -> bool:
    """The digest skips an argument at its default, which a deploy may change. `record` does not."""
    grant = claim.decision
    return not is_same_call(claim.identity, request) or (
        isinstance(grant, Grant)
        and was_made_under(request, grant)
        and request.arguments != grant.recorded
    )


def was_made_under(attempt: AttemptSpec, grant: Grant) -> bool:
    meta = grant.policy.metadata
    return (attempt.policy, attempt.policy_generation) == (meta.name, meta.generation)


def approvals_required(grant: Grant) -> int | None:
    return grant.policy.spec.approval_terms.required if grant.needs_approval else None


def mismatch_of(claim: Claim, effect: Effect) -> str | None:
    spec = effect.spec
    if (spec.action, spec.key) != (claim.action, claim.subject.key):
        return f"the action {spec.action}"
    # A seed cannot know what its call undid.
    is_fixed = effect.status.state is not State.FAILED and not was_created_by_seed(effect)
    if spec.attempt.compensates != claim.compensates and is_fixed:
        return f"a call that undoes {spec.attempt.compensates or 'nothing'}"
    if approvals.is_pending(effect):
        is_replaced = claim.has_waited and _has_other_arguments(claim, spec.attempt)
        return "a newer request with other arguments" if is_replaced else None
    if effect.status.state is State.FAILED or is_same_call(claim.identity, history.owner(effect)):
        return None
    # In a conflict between two calls, neither may be sent off to use another key.
    is_open = effect.status.state is not State.COMMITTED
    if is_open and is_same_call(claim.identity, spec.attempt):
        return None
    return "a call with other arguments"
