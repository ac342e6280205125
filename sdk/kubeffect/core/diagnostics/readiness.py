"""The status that a policy's or a verifier's errors give it, and a verifier's Jobs."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from kubeffect.api.base import Condition, Readiness
from kubeffect.api.batching import JobsStatus
from kubeffect.api.effect import MAX_MESSAGE_LENGTH
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.times import format_time
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.diagnostics.validation import PolicyOrVerifier, is_intrinsic
from kubeffect.core.effects.arguments import printable
from kubeffect.core.messages.diagnostic import Diagnostic
from kubeffect.core.policy.evaluation import Denial, pause_of
from kubeffect.core.verification.completeness import NO_COMPLETE, lacks_complete

READY = "Ready"
STALLED = "Stalled"
PAUSED = "Paused"
THROTTLED = "Throttled"
DEGRADED = "Degraded"


def status_of(resource: PolicyOrVerifier, errors: Sequence[Diagnostic], now: datetime) -> Readiness:
    """Equal to the present status if there is nothing new to say."""
    before = resource.status
    since = {(c.type, c.status): c.last_transition_time for c in before.conditions or ()}

    def condition(
        kind: str, status: Literal["True", "False"], reason: str, message: str
    ) -> Condition:
        if kind == READY and isinstance(resource, EffectPolicy) and resource.spec.observes:
            message = f"Its mode is Observe, so nothing is protected. {message}"
        return Condition(
            type=kind,
            status=status,
            reason=reason,
            message=printable(message, MAX_MESSAGE_LENGTH),
            last_transition_time=since.get((kind, status), now.replace(microsecond=0)),
        )

    jobs = resource.status.jobs if isinstance(resource, EffectVerifier) else None
    if errors:
        conditions = [condition(READY, "False", *_told(errors))]
    elif jobs and jobs.refusal:
        message = f"Its checks wait, because the API server refuses its Job: {jobs.refusal}"
        conditions = [condition(READY, "False", "JobRefused", message)]
    else:
        conditions = [condition(READY, "True", "Valid", _all_is_well(resource))]
    # Stalled fails a rollout at once, so it is not for what the rollout's next object may mend.
    if intrinsic := list(filter(is_intrinsic, errors)):
        conditions.append(condition(STALLED, "True", *_told(intrinsic)))
    if jobs:
        waits = _waits(jobs, resource.metadata.generation)
        conditions += (condition(kind, "True", reason, why) for kind, reason, why in waits)
    return before.replace(
        observed_generation=resource.metadata.generation, conditions=tuple(conditions)
    )


def _told(errors: Sequence[Diagnostic]) -> tuple[str, str]:
    return errors[0].code.value, " ".join(map(str, errors))


def _waits(jobs: JobsStatus, generation: int | None) -> Iterator[tuple[str, str, str]]:
    """The type, reason and message of each condition that says why a verifier's checks wait."""
    if jobs.retry_after:
        until = format_time(jobs.retry_after.replace(microsecond=0))
        yield THROTTLED, "RetryAfter", f"The provider has asked for no requests until {until}."
    if jobs.backoff and jobs.backoff.generation == generation:
        yield DEGRADED, "JobsFailing", f"Its last Job could read nothing. {jobs.backoff.cause}"


def _all_is_well(resource: PolicyOrVerifier) -> str:
    if isinstance(resource, EffectVerifier) and lacks_complete(resource.spec):
        return f"spec.http: {NO_COMPLETE}"
    if isinstance(resource, EffectPolicy) and not resource.spec.observes:
        return "Its mode is Enforce. Nothing is wrong with its spec."
    return "Nothing is wrong with its spec."


def status_of_policy(
    policy: EffectPolicy, errors: Sequence[Diagnostic], doubts: int, now: datetime
) -> Readiness:
    """A pause is the policy at work, so it leaves Ready alone."""
    status = status_of(policy, errors, now).replace(doubts=doubts)
    pause = pause_in_force(policy.replace(status=status))
    if pause is None:
        return status
    before = paused(policy.status)
    condition = Condition(
        type=PAUSED,
        reason=pause.reason,
        message=pause.message,
        last_transition_time=before.last_transition_time if before else now.replace(microsecond=0),
    )
    return status.replace(conditions=(*(status.conditions or ()), condition))


def pause_in_force(policy: EffectPolicy) -> Denial | None:
    """A policy that observes refuses nothing, whatever its pause would do under Enforce."""
    return None if policy.spec.observes else pause_of(policy)


def paused(status: Readiness) -> Condition | None:
    return next((c for c in status.conditions or () if c.type == PAUSED), None)


def new_complaint(before: Readiness, after: Readiness) -> Condition | None:
    """The Ready condition, if it has turned false or is now false for another cause."""
    false = (c for c in after.conditions or () if (c.type, c.status) == (READY, "False"))
    return next((c for c in false if c not in (before.conditions or ())), None)
