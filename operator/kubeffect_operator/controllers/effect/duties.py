"""What a pass writes apart from checks. `core` decides whether each is due."""

from datetime import datetime

from kubeffect.api.effect import Effect
from kubeffect.core.effects import kept, leases, resolutions
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import LEASE_EXPIRED, RESOLUTION_REJECTED, condition
from kubeffect.core.policy import approvals
from kubeffect_operator.controllers.effect.reconciliation import Reconciliation
from kubeffect_operator.telemetry import logs, metrics


def is_awaited(effect: Effect, now: datetime) -> bool:
    """Whether somebody has said something that the record has yet to show."""
    is_denied = approvals.is_pending(effect) and approvals.denials(effect)
    return bool(effect.spec.resolution or is_denied or kept.settle(effect, now))


def do_all(work: Reconciliation) -> None:
    report_lapse(work)
    record_denial(work)
    answer_resolution(work)


def report_lapse(work: Reconciliation) -> None:
    """A lapse changes no state. But evidence that waited for it goes first, so nobody is called."""
    for write in work.update(kept.settle):
        logs.decided(write.after, Reason.PRESENT, "Settled a doubt by evidence that was kept")
    for write in work.update(leases.note_lapse):
        metrics.count(metrics.LEASES_EXPIRED, work.namespace)
        logs.decided(write.after, LEASE_EXPIRED, "Reported a lapsed lease")


def record_denial(work: Reconciliation) -> None:
    """One that an approver has patched in. It already bars the call."""
    for write in work.update(approvals.record_denial):
        entry = write.after.status.history[-1]
        logs.decided(write.after, entry.reason, "Recorded a denial", by=entry.by)


def answer_resolution(work: Reconciliation) -> None:
    def decide(current: Effect, now: datetime) -> Effect | None:
        has_result = current.spec.resolution and current.spec.resolution.result is not None
        store_result = bool(has_result) and work.stores_result()
        return resolutions.answer(current, now, store_result=store_result)

    for write in work.update(decide):
        effect, resolution = write.after, write.before.spec.resolution
        assert resolution is not None
        if rejected := condition(effect, RESOLUTION_REJECTED):
            outcome, reason, message = metrics.REJECTED, rejected.reason, "Rejected a resolution"
        else:
            outcome, reason = resolution.outcome, effect.status.history[-1].reason
            message = "Recorded a resolution"
        metrics.count(metrics.RESOLUTIONS, work.namespace, outcome)
        logs.decided(effect, reason, message, outcome=outcome, by=resolution.by)
