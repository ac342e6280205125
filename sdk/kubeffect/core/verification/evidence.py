"""A verifier's check: its request, its start and its end. `findings` weighs the answer."""

from datetime import datetime

from pydantic import ValidationError

from kubeffect.api.effect import (
    MAX_MESSAGE_LENGTH,
    RECONCILE_ANNOTATION,
    Answer,
    Check,
    Effect,
    Verdict,
)
from kubeffect.api.observation import Binding, Observation
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.effects import history
from kubeffect.core.effects.arguments import printable
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import has_live_lease
from kubeffect.core.verification import finality, findings
from kubeffect.core.verification.judge import unknown


def open_request(effect: Effect) -> str | None:
    """The annotation value that has no answer yet."""
    request = (effect.metadata.annotations or {}).get(RECONCILE_ANNOTATION)
    answered = effect.status.last_handled_reconcile
    return None if answered and answered.request == request else request


def with_request(effect: Effect, request: str) -> Effect:
    annotations = (effect.metadata.annotations or {}) | {RECONCILE_ANNOTATION: request}
    return effect.replace(metadata=effect.metadata.replace(annotations=annotations))


def obstacle(effect: Effect, now: datetime) -> tuple[str, str] | None:
    """The code and the text of what in the record itself rules out a check."""
    if has_live_lease(effect, now):
        return "LeaseLive", "Its worker still holds a live lease. Ask again once that has ended."
    if not history.has_room_for_an_extra(effect):
        return "HistoryFull", "Its history has room only for a person's decision."
    return None


def decline(effect: Effect, request: str, reason: str, message: str, now: datetime) -> Effect:
    return _answered(effect, request, Verdict.INDETERMINATE, reason, message, now)


def new_check(
    effect: Effect, policy: EffectPolicy | None, verifier: EffectVerifier, job: str, now: datetime
) -> Check:
    """Fixes all that the verdict rests on, so that a later edit changes none of it."""
    window, postgres = verifier.spec.absence_is_final_after, verifier.spec.postgres
    if verifier.spec.pod:
        window = finality.window_for_own_code(effect, window)
    return Check(
        job=job,
        request=open_request(effect),
        attempt=effect.spec.attempt.number,
        attempt_id=effect.spec.attempt.id,
        facts_digest=finality.facts_digest(effect),
        quiet_since=history.quiet_since(effect),
        asks_transaction=True if postgres and postgres.transaction else None,
        verifier=verifier.metadata.name,
        strength=verifier.spec.strength,
        absence_is_final_after=None if window is None else int(window.total_seconds()),
        min_strength=policy.spec.min_strength if policy else None,
        started_at=now,
    )


def begin(effect: Effect, check: Check) -> Effect:
    # Another operator may have declined the request meanwhile, and it gets only one answer.
    return effect.with_status(
        check=check if open_request(effect) is not None else check.replace(request=None)
    )


def binding(effect: Effect) -> Binding:
    attempt = effect.spec.attempt
    return Binding(
        action=effect.spec.action,
        key=effect.spec.key,
        attempt_id=attempt.id,
        idempotency_key=attempt.idempotency_key,
        arguments=attempt.arguments or {},
        facts=effect.status.facts or {},
    )


def read_output(check: Check, output: str) -> Observation:
    try:
        observation = Observation.model_validate_json(output)
    except ValidationError:
        return unknown(
            check.attempt_id, "Its output was not one JSON object with attemptId and observed."
        )
    if observation.attempt_id != check.attempt_id:
        return unknown(check.attempt_id, "Its output named another attempt id.")
    return observation


def may_record(effect: Effect, check: Check) -> bool:
    """A person's word that waits goes first, or an absence could free a key that they know paid."""
    return effect.status.check == check and effect.spec.resolution is None


def record(
    effect: Effect,
    check: Check,
    observation: Observation,
    user: str,
    now: datetime,
    *,
    store_result: bool,
) -> Effect:
    finding = findings.weigh(effect, check, observation, now)
    effect = findings.with_finding(effect, finding, user, now, store_result=store_result)
    effect = effect.with_status(check=None, checks=(effect.status.checks or 0) + 1)
    if check.request is None:
        return effect
    return _answered(
        effect, check.request, finding.verdict, finding.reason, finding.explanation, now
    )


def verdict_of(
    effect: Effect, check: Check, observation: Observation, now: datetime
) -> tuple[Verdict, Reason]:
    """What `record` makes of an answer, whether or not the history lists it."""
    finding = findings.weigh(effect, check, observation, now)
    return finding.verdict, finding.reason


def _answered(
    effect: Effect, request: str, verdict: Verdict, reason: str, message: str, now: datetime
) -> Effect:
    message = printable(message, MAX_MESSAGE_LENGTH)
    answer = Answer(request=request, verdict=verdict, reason=reason, message=message, at=now)
    return effect.with_status(last_handled_reconcile=answer)
