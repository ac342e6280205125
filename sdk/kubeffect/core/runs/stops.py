"""What stops a run: a refusal, a check that did not confirm, or an undo with nothing to undo."""

from collections.abc import Iterable

from kubeffect.api.effect import Effect, State, Verdict
from kubeffect.api.run import Stop, StopKind
from kubeffect.core.effects.resolutions import is_free
from kubeffect.core.effects.transitions import in_conflict
from kubeffect.core.messages.diagnostic import Code
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import Denial
from kubeffect.core.runs.outcomes import StopReason
from kubeffect.core.verification import evidence
from kubeffect.core.verification.confirmation import confirmed, was_refuted
from kubeffect.errors import (
    AlreadyCommitted,
    AmbiguousEffect,
    ApprovalRequired,
    ArgumentsMismatch,
    EffectError,
    EffectInProgress,
    EffectPaused,
    LedgerUnavailable,
    NotExecuted,
    PolicyDenied,
)

_NOTHING_TO_UNDO = "NothingToUndo"
_OF_A_PROFILE = (
    Code.PROFILE_NEEDS_VERIFIER,
    Code.PROFILE_NEEDS_STRENGTH,
    Code.PROFILE_NEEDS_ENFORCING,
)

_DENIALS: dict[str, str] = {
    "NoPolicy": StopReason.POLICY_MISSING,
    "AttemptsExhausted": StopReason.ATTEMPTS_EXHAUSTED,
    approvals.DENIED: StopReason.APPROVAL_DENIED,
    _NOTHING_TO_UNDO: StopReason.NOTHING_TO_UNDO,
    **{code: code for code in _OF_A_PROFILE},
}
_STOPS = (
    (EffectPaused, StopKind.GATE, StopReason.POLICY_PAUSED),
    (ApprovalRequired, StopKind.CHECK, StopReason.APPROVAL_REQUIRED),
    (ArgumentsMismatch, StopKind.CHECK, StopReason.IDENTITY_CONFLICT),
    (EffectInProgress, StopKind.CHECK, StopReason.EFFECT_IN_PROGRESS),
    (AmbiguousEffect, StopKind.CHECK, StopReason.EFFECT_IN_DOUBT),
    (LedgerUnavailable, StopKind.ERROR, StopReason.API_PATH_UNAVAILABLE),
    (AlreadyCommitted, StopKind.ERROR, StopReason.RESULT_MISSING),
    (EffectError, StopKind.ERROR, StopReason.INVALID_CALL),
    (NotExecuted, StopKind.ERROR, StopReason.EFFECT_NOT_EXECUTED),
    (Exception, StopKind.ERROR, StopReason.APPLICATION_ERROR),
)


def stop_for(error: BaseException) -> Stop:
    """Never from its text, which may hold anything."""
    if isinstance(error, PolicyDenied):
        return Stop(kind=StopKind.GATE, code=_DENIALS.get(error.reason, StopReason.POLICY_DENIED))
    found = (Stop(kind=kind, code=code) for cause, kind, code in _STOPS if isinstance(error, cause))
    return next(found, Stop(kind=StopKind.CANCEL, code=StopReason.CANCELED))


def undo_denial(name: str, target: Effect | None) -> Denial | None:
    """`target` is the Effect of that name, which an undo says that it compensates."""
    if target is None or is_free(target):
        message = f"It undoes the Effect {name}, which has not happened. Check compensates=."
        return Denial(_NOTHING_TO_UNDO, message)
    if target.status.state is not State.COMMITTED or in_conflict(target):
        message = f"It undoes the Effect {name}, which is in doubt. Settle that first."
        return Denial(_NOTHING_TO_UNDO, message)
    return None


def after_an_undo(name: str, undos: Iterable[Effect]) -> Stop | None:
    """`undos` compensate the Effect of that name. Its confirmation outlasts them all."""
    if any(not is_free(undo) or in_conflict(undo) for undo in undos):
        return Stop(kind=StopKind.CHECK, code=StopReason.EFFECT_UNDONE, effect=name)
    return None


def stands_refuted(effect: Effect) -> bool:
    return in_conflict(effect) or (was_refuted(effect) and not confirmed(effect))


def ask(effect: Effect, request: str) -> Effect | None:
    """Request a check, as a person does with `kubectl annotate`."""
    asked = evidence.with_request(effect, request)
    return None if asked == effect else asked


def failed_check(effect: Effect | None, *, has_asked: bool) -> tuple[str, str] | None:
    """The code and the text of why an unconfirmed step is not worth waiting for."""
    if effect is None:
        return StopReason.RECORD_LOST, "Its record was deleted."
    answer = effect.status.last_handled_reconcile
    if not has_asked or answer is None or evidence.open_request(effect) is not None:
        return (
            (StopReason.EFFECT_REFUTED, "Evidence refutes it.") if stands_refuted(effect) else None
        )
    if answer.verdict is Verdict.REFUTED or in_conflict(effect):
        return StopReason.EFFECT_REFUTED, answer.message
    if answer.verdict is Verdict.CONFIRMED:
        return Code.PROFILE_NEEDS_STRENGTH, "The evidence is weaker than the profile needs."
    return StopReason.EFFECT_INDETERMINATE, answer.message
