"""One outcome for a whole run, and the codes that say why."""

from datetime import datetime
from enum import StrEnum

from kubeffect.api.run import (
    EffectRun,
    ExecutionOutcome,
    Phase,
    Profile,
    RunOutcome,
    StopKind,
    TransactionOutcome,
)
from kubeffect.core.runs.steps import (
    NOT_LANDED,
    Effects,
    StepOutcome,
    StepState,
    is_held,
    known_steps,
    undone,
)
from kubeffect.errors import AgentOutcome


class StopReason(StrEnum):
    """The library's own codes, beside a profile's own. An application adds its own with `Halt`."""

    POLICY_MISSING = "policy_missing"
    POLICY_DENIED = "policy_denied"
    POLICY_PAUSED = "policy_paused"
    ATTEMPTS_EXHAUSTED = "attempts_exhausted"
    APPROVAL_REQUIRED = "approval_required"
    APPROVAL_DENIED = "approval_denied"
    TOO_MANY_STEPS = "too_many_steps"
    IDENTITY_CONFLICT = "identity_conflict"
    EFFECT_IN_PROGRESS = "effect_in_progress"
    EFFECT_IN_DOUBT = "effect_in_doubt"
    EFFECT_IN_CONFLICT = "effect_in_conflict"
    EFFECT_REFUTED = "effect_refuted"
    EFFECT_INDETERMINATE = "effect_indeterminate"
    CHECK_TIMED_OUT = "effect_check_timed_out"
    EFFECT_UNCONFIRMED = "effect_unconfirmed"
    EFFECT_NOT_EXECUTED = "effect_not_executed"
    EFFECT_UNDONE = "effect_undone"
    RESULT_MISSING = "effect_result_missing"
    NOTHING_TO_UNDO = "nothing_to_undo"
    WRITE_NOT_UNDONE = "write_not_undone"
    STEP_UNACCOUNTED = "step_unaccounted"
    STEP_UNFINISHED = "step_unfinished"
    NEVER_CLAIMED = "never_claimed"
    RECORD_LOST = "record_lost"
    INVALID_CALL = "invalid_call"
    API_PATH_UNAVAILABLE = "api_path_unavailable"
    NO_STEPS = "no_steps"
    CANCELED = "canceled"
    APPLICATION_ERROR = "application_error"
    RUN_IN_PROGRESS = "run_in_progress"
    RUN_LEASE_LAPSED = "run_lease_lapsed"
    RUN_LOST = "run_lost"


_DOUBTS = {
    StepOutcome.IN_CONFLICT: StopReason.EFFECT_IN_CONFLICT,
    StepOutcome.IN_DOUBT: StopReason.EFFECT_IN_DOUBT,
    StepOutcome.LOST: StopReason.RECORD_LOST,
    StepOutcome.UNACCOUNTED: StopReason.STEP_UNACCOUNTED,
    StepOutcome.MISMATCHED: StopReason.IDENTITY_CONFLICT,
}
_BEFORE_ANY_EFFECT = {
    StopKind.GATE: TransactionOutcome.REJECTED_POLICY,
    StopKind.CANCEL: TransactionOutcome.CANCELED,
    StopKind.CHECK: TransactionOutcome.HALTED_BEFORE_EFFECT,
    StopKind.ERROR: TransactionOutcome.FAILED_PLATFORM,
}
# Stops after which every step on record may be confirmed, though some work was not done.
_CUT_SHORT = (
    StopReason.STEP_UNFINISHED,
    StopReason.RUN_LOST,
    StopReason.INVALID_CALL,
    StopReason.API_PATH_UNAVAILABLE,
    StopReason.TOO_MANY_STEPS,
    StopReason.EFFECT_UNDONE,
)
_IN_DOUBT = TransactionOutcome.RECONCILIATION_REQUIRED


def assess(run: EffectRun, effects: Effects, now: datetime) -> RunOutcome:
    """A run that has not ended is in doubt, whether its holder is alive or not."""
    if run.status.phase is Phase.RUNNING:
        return unknown(
            StopReason.RUN_IN_PROGRESS if is_held(run, now) else StopReason.RUN_LEASE_LAPSED
        )
    steps, stop = _steps_that_count(run, effects), run.status.stop
    transaction, why = _transaction(run, steps)
    reason: str | None = stop.code if stop else why
    standings = {known.standing for known in steps}
    if reason == StopReason.APPROVAL_REQUIRED and StepOutcome.DENIED in standings:
        reason = StopReason.APPROVAL_DENIED
        if transaction is TransactionOutcome.HALTED_BEFORE_EFFECT:
            transaction = TransactionOutcome.REJECTED_POLICY
    return RunOutcome(
        transaction_outcome=transaction,
        execution_outcome=_execution(run, transaction),
        agent_outcome=_for_agent(transaction, steps),
        reason=reason,
    )


def unknown(reason: str) -> RunOutcome:
    """The outcome of a run whose end is not on record."""
    return RunOutcome(
        transaction_outcome=_IN_DOUBT,
        execution_outcome=ExecutionOutcome.FAILED,
        agent_outcome="not_sure_if_saved",
        reason=reason,
    )


def _steps_that_count(run: EffectRun, effects: Effects) -> list[StepState]:
    """A later attempt may take another path, and leave behind steps that did nothing."""
    steps, latest = known_steps(run, effects), run.spec.attempt.number
    if all(known.step.attempt != latest for known in steps):
        return steps
    return [k for k in steps if k.step.attempt == latest or k.standing not in NOT_LANDED]


def _transaction(
    run: EffectRun, steps: list[StepState]
) -> tuple[TransactionOutcome, StopReason | None]:
    profile, stop = run.spec.profile, run.status.stop
    standings = {known.standing for known in steps}
    if doubt := next((why for standing, why in _DOUBTS.items() if standing in standings), None):
        return _IN_DOUBT, doubt
    reversed_ = undone(steps, profile)
    landed = [known for known in steps if known.standing is StepOutcome.COMMITTED]
    standing = [known for known in landed if known.step.effect not in reversed_]
    own = {known.step.effect for known in steps}
    # To undo what another run did is a write like any other.
    writes = [known for known in standing if known.compensates not in own]
    if stop and writes:
        return _IN_DOUBT, StopReason.WRITE_NOT_UNDONE
    undos = [known for known in standing if known.compensates]
    to_confirm = undos if profile is Profile.DEMO else standing
    if not all(known.is_confirmed_for(profile) for known in to_confirm):
        return _IN_DOUBT, StopReason.EFFECT_UNCONFIRMED
    if undos:
        # With a step or an undo left out, what still stands is half a transaction.
        if writes and len(landed) < len(steps):
            return _IN_DOUBT, StopReason.WRITE_NOT_UNDONE
        # What an earlier attempt wrote, and this one did not ask for, is an extra write.
        if any(k.is_unintended or k.step.attempt != run.spec.attempt.number for k in writes):
            return _IN_DOUBT, StopReason.WRITE_NOT_UNDONE
        return TransactionOutcome.ROLLED_BACK, None
    if stop:
        return (_IN_DOUBT if landed else _BEFORE_ANY_EFFECT[stop.kind]), None
    if landed and _was_left_cut_short(run):
        return _IN_DOUBT, StopReason.NO_STEPS
    if profile is Profile.DEMO:
        return TransactionOutcome.COMPLETED_UNVERIFIED, None
    if not steps:
        return TransactionOutcome.FAILED_PLATFORM, StopReason.NO_STEPS
    if len(standing) == len(steps):
        return TransactionOutcome.VERIFIED, None
    return (
        _IN_DOUBT if landed else TransactionOutcome.FAILED_PLATFORM
    ), StopReason.EFFECT_NOT_EXECUTED


def _was_left_cut_short(run: EffectRun) -> bool:
    """The last attempt that took steps lost some of its work, which no step on record shows."""
    last = max(step.attempt for step in run.status.steps)
    return last != run.spec.attempt.number and any(
        entry.attempt == last and entry.outcome and entry.outcome.reason in _CUT_SHORT
        for entry in run.status.history
    )


def _execution(run: EffectRun, transaction: TransactionOutcome) -> ExecutionOutcome:
    if transaction in (TransactionOutcome.VERIFIED, TransactionOutcome.ROLLED_BACK):
        return ExecutionOutcome(transaction.value)
    if run.status.stop is None:
        return ExecutionOutcome.COMPLETED_UNVERIFIED
    was_halted = run.status.stop.kind in (StopKind.GATE, StopKind.CHECK)
    return ExecutionOutcome.HALTED if was_halted else ExecutionOutcome.FAILED


def _for_agent(transaction: TransactionOutcome, steps: list[StepState]) -> AgentOutcome:
    if transaction is TransactionOutcome.VERIFIED:
        return "done"
    if transaction not in _BEFORE_ANY_EFFECT.values():
        return "not_sure_if_saved"
    if any(known.retry_block for known in steps):
        return "needs_review"  # The same run would be refused, so this is no cue to try again.
    is_halted = transaction is TransactionOutcome.HALTED_BEFORE_EFFECT
    is_waiting = any(known.standing is StepOutcome.AWAITING_APPROVAL for known in steps)
    return "needs_review" if is_halted and is_waiting else "did_not_run"
