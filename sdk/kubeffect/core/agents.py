"""What an agent may conclude about a single call from its record."""

from datetime import datetime, timedelta
from enum import StrEnum

from kubeffect.api.effect import Effect, State
from kubeffect.core.approvals import denial_of
from kubeffect.core.confirmation import confirmed
from kubeffect.core.evidence import open_request
from kubeffect.core.identity import Identity
from kubeffect.core.resolutions import disputes_failure, is_free
from kubeffect.core.transitions import in_conflict, known_state
from kubeffect.errors import AgentOutcome

CHECK_INTERVAL = timedelta(seconds=10)


class Standing(StrEnum):
    COMMITTED = "Committed"
    CONFIRMED = "Confirmed"
    UNCONFIRMED = "Unconfirmed"
    CONFLICT = "Conflict"
    RUNNING = "LeaseLive"
    UNKNOWN = "OutcomeUnknown"
    AWAITING_APPROVAL = "AwaitingApproval"
    DENIED = "Denied"
    FAILED = "Failed"

    @property
    def outcome(self) -> AgentOutcome:
        return _OUTCOMES.get(self, "not_sure_if_saved")


_OUTCOMES: dict[Standing, AgentOutcome] = {
    Standing.COMMITTED: "done",
    Standing.CONFIRMED: "done",
    Standing.AWAITING_APPROVAL: "needs_review",
    Standing.DENIED: "needs_review",
    Standing.FAILED: "did_not_run",
}
_BY_STATE = {
    State.COMMITTED: Standing.COMMITTED,
    State.EXECUTING: Standing.RUNNING,
    State.AMBIGUOUS: Standing.UNKNOWN,
    State.PENDING_APPROVAL: Standing.AWAITING_APPROVAL,
    State.FAILED: Standing.FAILED,
}


def standing(effect: Effect, now: datetime) -> Standing:
    if in_conflict(effect):
        return Standing.CONFLICT
    if disputes_failure(effect):
        return Standing.UNKNOWN
    if is_free(effect) and denial_of(effect, Identity.of(effect.spec.attempt)):
        return Standing.DENIED
    if confirmed(effect):
        return Standing.CONFIRMED
    if effect.status.state is State.COMMITTED and effect.spec.attempt.confirm:
        return Standing.UNCONFIRMED
    return _BY_STATE[known_state(effect, now)]


def may_ask_for_check(effect: Effect, now: datetime) -> bool:
    """Each request costs a Job, and an agent may ask in a loop."""
    if standing(effect, now) not in (Standing.UNKNOWN, Standing.UNCONFIRMED):
        return False
    answer = effect.status.last_handled_reconcile
    return open_request(effect) is None and (answer is None or now - answer.at >= CHECK_INTERVAL)
