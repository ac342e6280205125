"""What a caller is told if it gets neither a claim nor a result."""

from collections.abc import Iterator
from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.api.policy import EffectPolicy, Verification, When
from kubeffect.api.times import format_time
from kubeffect.core.claims.claim import (
    Claim,
    decision_for,
    mismatch_of,
    was_made_under,
    with_past_denials,
)
from kubeffect.core.effects import attention, history, workers
from kubeffect.core.effects.callers import OTHER_CALLER, is_anothers
from kubeffect.core.effects.identity import MISMATCH
from kubeffect.core.effects.resolutions import disputes_failure, is_free
from kubeffect.core.effects.transitions import (
    CONFLICT,
    SCHEDULE_ENDED,
    condition,
    has_live_lease,
)
from kubeffect.core.messages import commands
from kubeffect.core.messages.display import visible
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import AWAITING_APPROVAL, Denial, Grant
from kubeffect.core.policy.retries import RetryBlock
from kubeffect.errors import (
    AlreadyCommitted,
    AmbiguousEffect,
    ApprovalRequired,
    ArgumentsMismatch,
    EffectError,
    EffectInProgress,
    EffectPaused,
    PolicyDenied,
)


def refusal(claim: Claim, effect: Effect | None, now: datetime) -> EffectError | None:
    """Why a caller that holds no claim gets no result. `None` means that it replays."""
    claim, subject = with_past_denials(claim, effect), claim.subject
    if effect is not None and is_anothers(effect, claim.caller):
        return subject.error(ArgumentsMismatch, OTHER_CALLER, "Its key belongs to another caller.")
    if effect is not None and (mismatch := mismatch_of(claim, effect)):
        message = f"Its key already belongs to {mismatch}.{_mismatch_advice(claim, effect)}"
        return subject.error(ArgumentsMismatch, MISMATCH, message)
    if effect is not None and not is_free(effect):
        grant = claim.decision
        verification = grant.policy.spec.verification if isinstance(grant, Grant) else None
        return unsettled(subject, effect, now, verification)
    denial = decision_for(claim, effect)
    if isinstance(denial, Grant):
        assert effect is not None
        return _awaits_approval(claim, denial, effect, now)
    if denial.reason in tuple(RetryBlock):
        error = subject.error(PolicyDenied, denial.reason, denial.message)
        if denial.reason != RetryBlock.PERMANENT:
            error.agent_outcome = "needs_review"  # Only a person can change that.
        return error
    command = f"kubectl get effectpolicies -n {subject.namespace}"
    kind = EffectPaused if denial.is_pause else PolicyDenied
    return subject.error(kind, denial.reason, denial.message, command)


def unsettled(
    subject: Subject, effect: Effect, now: datetime, verification: Verification | None = None
) -> EffectError | None:
    """Why the outcome is not known yet, if it is not."""
    status, number = effect.status, effect.spec.attempt.number
    if resolution := disputes_failure(effect):
        message = (
            f"{visible(resolution.by)} says that attempt {resolution.attempt} took effect after "
            "all, so nothing runs until the operator has recorded that."
        )
        return subject.error(AmbiguousEffect, "ResolutionWaiting", message)
    if status.state in (State.COMMITTED, State.FAILED):
        return None
    if conflict := condition(effect, CONFLICT):
        message = f"{conflict.message} A person must read its history and resolve it."
        return subject.error(AmbiguousEffect, "Conflict", message)
    if approvals.is_pending(effect):
        message = f"Attempt {number} awaits approval."
        return subject.error(ApprovalRequired, AWAITING_APPROVAL, message, commands.approve(effect))
    if status.lease_expires_at and has_live_lease(effect, now):
        message = (
            f"Attempt {number} is running, with a lease until "
            f"{format_time(status.lease_expires_at.replace(microsecond=0))}. "
            "Come back later, or pass wait= for its outcome."
        )
        return subject.error(EffectInProgress, "LeaseLive", message)
    message = (
        f"Nobody knows whether attempt {number} took effect, so it will not run again until a "
        "verifier or a person has said."
    )
    if workers.may_send(effect):
        message += " Its worker has not reported, and may still send."
    if attention.is_given_up(effect, now):
        message += " It was given up, and asks for nobody's attention: carry on without it."
        return subject.error(AmbiguousEffect, attention.GIVEN_UP, message)
    news, command = _way_out_of_doubt(effect, verification)
    return subject.error(AmbiguousEffect, "OutcomeUnknown", message + news, command)


def _way_out_of_doubt(effect: Effect, verification: Verification | None) -> tuple[str, str]:
    """What is being done about it, and the command to run next."""
    status, wait = effect.status, commands.wait_until_settled(effect)
    if status.check:
        return " A verifier is checking it now.", wait
    if due := status.schedule and status.schedule.next_check_at:
        return f" A check is due at {format_time(due.replace(microsecond=0))}.", wait
    if not (verification and verification.verifier) or condition(effect, SCHEDULE_ENDED):
        return "", commands.resolve(effect)
    if verification.when is When.ON_REQUEST or status.schedule:
        return "", commands.reconcile(effect)
    return " Its policy has a verifier check each doubt.", wait


def _mismatch_advice(claim: Claim, effect: Effect) -> str:
    """Never another key: if this is a redelivery, that would make the call twice."""
    spec = effect.spec
    if spec.action != claim.action:
        return " One key names one call across all actions. If the action was renamed, undo that."
    if spec.attempt.compensates != claim.compensates:
        return ""
    path = _differing_argument(claim, effect)
    which = (
        f"The argument `{visible(path)}` differs."
        if path
        else "Which one differs is not known: only those in the policy's `record` are stored."
    )
    return (
        f" {which} If it changes from one delivery to the next and is no part of what the call "
        "does, name it in ignore=. Otherwise a person must decide which call was meant."
    )


def _differing_argument(claim: Claim, effect: Effect) -> str | None:
    attempt, grant = effect.spec.attempt, claim.decision
    if not isinstance(grant, Grant) or history.owner(effect) is not attempt:
        return None
    differences = list(_differences(attempt.arguments or {}, grant.recorded or {}))
    paths = [path for path, is_in_both in differences if is_in_both]
    if was_made_under(attempt, grant):  # Otherwise it may be `record` that has changed.
        paths += [path for path, is_in_both in differences if not is_in_both]
    return f"{paths[0]:.300}" if paths else None


def _differences(stored: Json, ours: Json) -> Iterator[tuple[str, bool]]:
    """The path of each value that differs, and whether both have one."""
    for name in sorted(stored.keys() | ours.keys()):
        one, other = stored.get(name), ours.get(name)
        if isinstance(one, dict) and isinstance(other, dict):
            yield from ((f"{name}.{path}", both) for path, both in _differences(one, other))
        elif one != other:
            yield name, None not in (one, other)


def no_result(
    subject: Subject, misfit: str | None, policy: EffectPolicy | Denial
) -> AlreadyCommitted:
    """`misfit` names the error that loading the stored result raised, if there is a result."""
    reason, why = "NoResult", "no result was stored"
    if misfit:
        reason, why = "UnreadableResult", f"its stored result does not fit the function ({misfit})"
    message, command = f"It has already happened, and {why}.", None
    if isinstance(policy, EffectPolicy) and policy.spec.store_result:
        message += " A person can give it the result that repeats should get."
        command = (
            f"kubeffect resolve {subject.name} -n {subject.namespace} --committed "
            "--result <JSON> --reason <how you know>"
        )
    return subject.error(AlreadyCommitted, reason, message, command)


def _awaits_approval(claim: Claim, grant: Grant, effect: Effect, now: datetime) -> ApprovalRequired:
    terms = grant.policy.spec.approval_terms
    given = approvals.live(effect, terms, now, claim.user)
    void = approvals.void_approvals(effect, terms, now, claim.user)
    why = "".join(f"The approval by {visible(user)} {cause}. " for user, cause in void.items())
    holder = f"The policy {grant.policy.metadata.name}"
    message = (
        f"{'An earlier denial' if grant.follows_denial else holder} holds this call for approval, "
        f"and attempt {effect.spec.attempt.number} has {len(given)} of the "
        f"{approvals.required(effect, terms)} that it needs. "
        f"{why}Call again once it is approved, or in Python pass wait=."
    )
    command = commands.approve(effect)
    return claim.subject.error(ApprovalRequired, AWAITING_APPROVAL, message, command)
