"""What an agent may conclude about a single call from its record."""

from datetime import datetime, timedelta
from enum import StrEnum

from kubeffect.api.effect import Effect, State
from kubeffect.core.effects import attention
from kubeffect.core.effects.resolutions import disputes_failure
from kubeffect.core.effects.transitions import in_conflict, known_state
from kubeffect.core.policy.retries import RetryBlock, block_of
from kubeffect.core.verification.confirmation import confirmed
from kubeffect.core.verification.evidence import open_request
from kubeffect.errors import AgentOutcome

CHECK_INTERVAL = timedelta(seconds=10)


class CallOutcome(StrEnum):
    COMMITTED = "Committed"
    CONFIRMED = "Confirmed"
    UNCONFIRMED = "Unconfirmed"
    CONFLICT = "Conflict"
    RUNNING = "LeaseLive"
    UNKNOWN = "OutcomeUnknown"
    GIVEN_UP = attention.GIVEN_UP
    AWAITING_APPROVAL = "AwaitingApproval"
    DENIED = "Denied"
    FAILED = "Failed"
    PERMANENTLY_REFUSED = RetryBlock.PERMANENT.value
    HISTORY_FULL = RetryBlock.HISTORY_FULL.value

    @property
    def outcome(self) -> AgentOutcome:
        return _OUTCOMES.get(self, "not_sure_if_saved")


_OUTCOMES: dict[CallOutcome, AgentOutcome] = {
    CallOutcome.COMMITTED: "done",
    CallOutcome.CONFIRMED: "done",
    CallOutcome.AWAITING_APPROVAL: "needs_review",
    CallOutcome.DENIED: "needs_review",
    CallOutcome.HISTORY_FULL: "needs_review",
    CallOutcome.FAILED: "did_not_run",
    CallOutcome.PERMANENTLY_REFUSED: "did_not_run",
}
_BY_STATE = {
    State.COMMITTED: CallOutcome.COMMITTED,
    State.EXECUTING: CallOutcome.RUNNING,
    State.AMBIGUOUS: CallOutcome.UNKNOWN,
    State.PENDING_APPROVAL: CallOutcome.AWAITING_APPROVAL,
    State.FAILED: CallOutcome.FAILED,
}


def standing(effect: Effect, now: datetime) -> CallOutcome:
    if in_conflict(effect):
        return CallOutcome.CONFLICT
    if disputes_failure(effect):
        return CallOutcome.UNKNOWN
    if attention.is_given_up(effect, now):
        return CallOutcome.GIVEN_UP
    if block := block_of(effect):
        return CallOutcome.DENIED if block is RetryBlock.DENIED else CallOutcome(block.value)
    if confirmed(effect):
        return CallOutcome.CONFIRMED
    if effect.status.state is State.COMMITTED and effect.spec.attempt.confirm:
        return CallOutcome.UNCONFIRMED
    return _BY_STATE[known_state(effect, now)]


def may_ask_for_check(effect: Effect, now: datetime) -> bool:
    """Each request costs a Job, and an agent may ask in a loop."""
    open_to_evidence = (CallOutcome.UNKNOWN, CallOutcome.GIVEN_UP, CallOutcome.UNCONFIRMED)
    if standing(effect, now) not in open_to_evidence:
        return False
    answer = effect.status.last_handled_reconcile
    return open_request(effect) is None and (answer is None or now - answer.at >= CHECK_INTERVAL)
