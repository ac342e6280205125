"""What a caller writes to claim a key."""

from datetime import datetime

from kubeffect.api.base import Metadata
from kubeffect.api.effect import (
    AttemptSpec,
    Attention,
    Effect,
    EffectSpec,
    EffectStatus,
    Entry,
    Source,
    State,
)
from kubeffect.api.policy import OnDoubt
from kubeffect.core.claims.claim import (
    Claim,
    approvals_required,
    decision_for,
    is_own,
    joins_request,
    mismatch_of,
    with_past_denials,
)
from kubeffect.core.effects import (
    call_context,
    counts,
    history,
    idempotency,
    kept,
    used_keys,
    workers,
    write_keys,
)
from kubeffect.core.effects.callers import is_anothers
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import is_same_call
from kubeffect.core.effects.leases import heard_from_worker
from kubeffect.core.effects.resolutions import is_free
from kubeffect.core.effects.transitions import (
    LEASE_EXPIRED,
    RESOLUTION_REJECTED,
    advance,
    condition,
    give_up,
    has_lapsed,
    known_state,
    without_condition,
)
from kubeffect.core.policy import approvals, ready
from kubeffect.core.policy.evaluation import Denial, Grant


def decide_claim(claim: Claim, effect: Effect | None, now: datetime) -> Effect | None:
    if effect is not None and is_own(claim, effect):
        return None
    if effect is not None and known_state(effect, now) is State.AMBIGUOUS:
        return kept.settle(effect, now) or _note_silent_worker(claim, effect, now)
    if effect is not None and (denied := approvals.record_denial(effect, now)):
        return denied
    claim = with_past_denials(claim, effect)
    decision = decision_for(claim, effect)
    if isinstance(decision, Denial):
        return None
    if effect is None:
        return _first_attempt(claim, decision, now)
    if not is_free(effect) or is_anothers(effect, claim.caller) or mismatch_of(claim, effect):
        return None
    if joins_request(claim, effect):
        return _approved_start(claim, decision, effect, now)
    return _next_attempt(claim, decision, effect, now)


def _note_silent_worker(claim: Claim, effect: Effect, now: datetime) -> Effect | None:
    """A worker that may only be slow is left to renew and report, so a lapse alone is not noted."""
    noted = None
    if workers.may_send(effect) and claim.has_ended(effect.spec.attempt):
        noted = workers.note_gone(effect, claim.user, workers.PROCESS_ENDED, now)
    effect = noted or effect
    if has_lapsed(effect, now) and (history.worker_gone(effect) or _overran(claim, effect, now)):
        return _mark_ambiguous(effect, claim.user, now)
    return noted


def _overran(claim: Claim, effect: Effect, now: datetime) -> bool:
    """Whether `maxDuration` has passed, after which no worker renews."""
    entries = history.entries_of(effect, effect.spec.attempt.number)
    starts = (entry.at for entry in entries if entry.reason == Reason.CLAIMED)
    started = next(starts, effect.status.lease_expires_at)  # A late attempt is not listed.
    if started is None or isinstance(claim.decision, Denial):
        return False
    return now >= started + claim.decision.policy.spec.max_duration


def _mark_ambiguous(effect: Effect, user: str, now: datetime) -> Effect:
    entry = history.new_entry(effect, Source.CALLER, Reason.LEASE_LAPSED, user, now)
    marked = advance(effect, entry.replace(state=State.AMBIGUOUS))
    if condition(effect, LEASE_EXPIRED) and effect.status.attention is None:
        return marked.with_status(attention=None)  # It was given up already.
    return give_up(marked, now) if effect.spec.attempt.silent else marked


def _attempt(claim: Claim, grant: Grant, number: int, idempotency_key: str) -> AttemptSpec:
    return AttemptSpec(
        number=number,
        # A request has an id of its own, so that nobody takes it for their claim to run.
        id=f"{claim.attempt_id}-request" if grant.needs_approval else claim.attempt_id,
        by=claim.user,
        host=claim.host,
        worker=claim.worker,
        caller=claim.caller.hashed if claim.caller else None,
        trace_id=claim.trace_id,
        arguments_digest=claim.identity.digest,
        full_arguments=claim.identity.full_arguments,
        compensates=claim.compensates,
        arguments=grant.recorded,
        context=call_context.to_text(claim.context),
        idempotency_key=idempotency_key,
        policy=grant.policy.metadata.name,
        policy_generation=grant.policy.metadata.generation,
        confirm=grant.policy.spec.confirms_commits or None,
        silent=grant.policy.spec.on_doubt is OnDoubt.SILENT or None,
        approvals_required=approvals_required(grant),
        would_refuse=grant.would_refuse,
    )


def _lease(grant: Grant, now: datetime) -> datetime:
    return now + min(grant.policy.spec.lease, grant.policy.spec.max_duration)


def _opening(claim: Claim, number: int, now: datetime, *, is_request: bool) -> Entry:
    reason = Reason.REQUESTED if is_request else Reason.CLAIMED
    state = State.PENDING_APPROVAL if is_request else State.EXECUTING
    return Entry(
        at=now, by=claim.user, attempt=number, source=Source.CALLER, reason=reason, state=state
    )


def _first_attempt(claim: Claim, grant: Grant, now: datetime) -> Effect:
    subject, entry = claim.subject, _opening(claim, 1, now, is_request=grant.needs_approval)
    runs = entry.state is State.EXECUTING
    attempt = _attempt(claim, grant, 1, claim.idempotency.first(subject.namespace, subject.key))
    return Effect(
        metadata=Metadata(name=subject.name, namespace=subject.namespace),
        spec=EffectSpec(action=claim.action, key=subject.key, attempt=attempt),
        status=EffectStatus(
            state=entry.state,
            attention=None if runs else Attention.AWAITING_APPROVAL,
            lease_expires_at=_lease(grant, now) if runs else None,
            history=(entry,),
        ),
    )


def _next_attempt(claim: Claim, grant: Grant, effect: Effect, now: datetime) -> Effect:
    last, options = effect.spec.attempt, claim.idempotency.after(effect)
    key = idempotency.for_next_attempt(effect, claim.identity, options)
    if claim.observes:
        key = idempotency.for_observed_attempt(effect, claim.idempotency) or key
    attempt = _attempt(claim, grant, last.number + 1, key)
    listed = attempt.number <= history.LISTED_ATTEMPTS
    entry = _opening(claim, attempt.number, now, is_request=grant.needs_approval)
    if not is_same_call(claim.identity, last):
        replaced = idempotency.last_call(effect, options)
        entry = entry.replace(replaced=replaced)
        listed = listed or idempotency.must_be_listed(effect, replaced, options)
    if adopted := used_keys.adopted_key_to_list(effect, key):
        entry, listed = entry.replace(replaced_adopted_key=adopted), True
    if last.would_refuse:
        effect = effect.with_status(observed=counts.with_refusal(effect, last.would_refuse))
    return _with_attempt(advance(effect, entry, listed=listed), attempt, grant, now)


def _approved_start(claim: Claim, grant: Grant, effect: Effect, now: datetime) -> Effect | None:
    approved = approvals.enough(effect, grant.policy.spec.approval_terms, claim.user, now)
    if approved is None:
        return None
    request = effect.spec.attempt
    attempt = _attempt(claim, grant, request.number, request.idempotency_key).replace(
        id=claim.attempt_id,
        arguments_digest=request.arguments_digest,
        full_arguments=request.full_arguments,
        arguments=request.arguments,
        approvals_required=request.approvals_required,
    )
    entry = _opening(claim, request.number, now, is_request=False)
    started = advance(ready.before_start(effect), entry.replace(approved=approved))
    return _with_attempt(started, attempt, grant, now)


def _with_attempt(effect: Effect, attempt: AttemptSpec, grant: Grant, now: datetime) -> Effect:
    effect = heard_from_worker(without_condition(effect, RESOLUTION_REJECTED), now)
    effect = effect.with_status(worker_gone=None)
    if effect.status.state is State.EXECUTING:
        facts = write_keys.kept_facts(attempt.idempotency_key, effect.status.facts)
        effect = effect.with_status(lease_expires_at=_lease(grant, now), facts=facts)
    return effect.replace(spec=effect.spec.replace(attempt=attempt, approvals=None))
