"""What `status.observed` counts: the calls that ran only because a policy observes."""

from kubeffect.api.effect import MAX_CAUSES, Effect, ObservedCalls

_OTHER = "Other"


def with_replay(effect: Effect) -> ObservedCalls:
    observed = effect.status.observed or ObservedCalls()
    return observed.replace(would_replay=(observed.would_replay or 0) + 1)


def with_refusal(effect: Effect, reason: str) -> ObservedCalls:
    observed = effect.status.observed or ObservedCalls()
    counts = observed.would_refuse or {}
    if reason not in counts and len(counts) >= MAX_CAUSES - 1:
        reason = _OTHER
    return observed.replace(would_refuse=counts | {reason: counts.get(reason, 0) + 1})
