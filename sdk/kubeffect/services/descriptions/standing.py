"""Where an Effect stands, and how far its checks have come."""

import math
from collections.abc import Iterator
from datetime import datetime

from kubeffect.api.effect import Effect, State
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.api.times import moment
from kubeffect.core.effects import adoption, history
from kubeffect.core.effects.attention import is_given_up
from kubeffect.core.effects.identity import Identity, is_same_call
from kubeffect.core.effects.resolutions import disputes_failure
from kubeffect.core.effects.transitions import known_state
from kubeffect.core.messages.display import age
from kubeffect.core.policy import approvals, retries
from kubeffect.core.verification.evidence import open_request
from kubeffect.services.query import is_approved

_MEANINGS = {
    State.PENDING_APPROVAL: "It has not run, and will not until it is approved.",
    State.EXECUTING: "A worker is running it, and holds a live lease.",
    State.COMMITTED: "It happened. A retry gets the stored result, and runs nothing.",
    State.FAILED: "It did not happen. The application may call again.",
    State.AMBIGUOUS: "Nobody knows whether it happened, so retries are refused.",
}


def meaning(effect: Effect, policy: EffectPolicySpec | None, now: datetime) -> str:
    state, attempt = known_state(effect, now), effect.spec.attempt
    if block := retries.block_of(effect):
        return f"It did not happen. {block.sentence}"
    if disputes_failure(effect) and not effect.spec.mirror:  # The row does not know yet.
        return "A person says that it happened after all, so retries are refused."
    if is_approved(effect, lambda _: policy, now):
        return "It is approved, and runs when its caller comes back."
    if is_given_up(effect, now):
        return "Nobody knows whether it happened. It was given up: its key stays blocked."
    if state is State.FAILED and policy and attempt.number >= (policy.max_attempts or math.inf):
        return "It did not happen. A retry is refused until the policy's maxAttempts is raised."
    if state is State.FAILED and approvals.was_ever_denied(effect):
        return "It did not happen. After a denial, another call needs approval."
    if adoption.is_seeded(effect):
        return "It happened outside kubeffect. A retry runs nothing, whatever its arguments."
    if state is State.COMMITTED and not is_same_call(Identity.of(attempt), history.owner(effect)):
        return "It happened with other arguments than those above, and only those replay."
    if state is State.COMMITTED and history.stored_result(effect) is None:
        return "It happened. A retry runs nothing, and has no result to replay."
    return _MEANINGS[state]


def checks(effect: Effect, now: datetime) -> Iterator[tuple[str, str]]:
    """Each with its label."""
    status, answer = effect.status, effect.status.last_handled_reconcile
    if check := status.check:
        running = age(now - check.started_at)
        yield "Check", f"{check.verifier} has been running for {running}, as the Job {check.job}"
    elif open_request(effect):
        yield "Check", "one was asked for, and waits for the operator"
    if schedule := status.schedule:
        due = schedule.next_check_at
        coming = f"the next is due at {moment(due)} UTC" if due else "no more are due"
        yield "Schedule", f"{schedule.checks} of its checks are done, and {coming}"
    if answer:
        yield "Last reconcile", f"{answer.verdict}, {age(now - answer.at)} ago: {answer.message}"
