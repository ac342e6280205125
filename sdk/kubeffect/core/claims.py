"""What a caller writes to claim a key, and what it is told if that is not a claim."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TypeVar

from kubeffect.api.base import Json, Metadata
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
from kubeffect.api.policy import Verification, When
from kubeffect.api.times import format_time
from kubeffect.api.worker import Worker
from kubeffect.core.effects import call_context, counts, history, idempotency, workers, write_keys
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.identity import ANY_ARGUMENTS, Identity, is_same_call
from kubeffect.core.effects.leases import heard_from_worker
from kubeffect.core.effects.resolutions import disputes_failure, is_free
from kubeffect.core.effects.transitions import (
    CONFLICT,
    LEASE_EXPIRED,
    RESOLUTION_REJECTED,
    SCHEDULE_ENDED,
    advance,
    condition,
    has_lapsed,
    has_live_lease,
    in_conflict,
    known_state,
    without_condition,
)
from kubeffect.core.messages import commands
from kubeffect.core.messages.cluster_flags import NO_FLAGS, ClusterFlags
from kubeffect.core.messages.display import visible
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import AWAITING_APPROVAL, Denial, Grant, for_attempt
from kubeffect.core.policy.retries import RetryBlock
from kubeffect.errors import (
    AmbiguousEffect,
    ApprovalRequired,
    ArgumentsMismatch,
    EffectError,
    EffectInProgress,
    EffectPaused,
    PolicyDenied,
)

E = TypeVar("E", bound=EffectError)


@dataclass(frozen=True)
class Subject:
    """Which Effect a call is about, whether or not it exists."""

    namespace: str
    name: str
    key: str
    flags: ClusterFlags = NO_FLAGS

    def error(self, kind: type[E], reason: str, message: str, command: str | None = None) -> E:
        return kind(
            message,
            reason=reason,
            key=self.key,
            name=self.name,
            namespace=self.namespace,
            command=self.flags.add_to(command or commands.inspect(self.namespace, self.name)),
        )


@dataclass(frozen=True)
class Claim:
    subject: Subject
    action: str
    identity: Identity
    attempt_id: str
    user: str
    host: str
    decision: Grant | Denial
    trace_id: str | None = None
    has_waited: bool = False
    """Such a caller never replaces an approval request, or two would overwrite each other."""
    compensates: str | None = None
    idempotency: IdempotencyOptions = field(default_factory=IdempotencyOptions)
    context: Json = field(default_factory=dict)
    worker: Worker | None = None
    has_ended: Callable[[AttemptSpec], bool | None] = lambda attempt: None
    """What the caller's machine shows of another attempt's worker."""

    @property
    def observes(self) -> bool:
        return isinstance(self.decision, Grant) and self.decision.policy.spec.observes


def decide_claim(claim: Claim, effect: Effect | None, now: datetime) -> Effect | None:
    if effect is not None and is_own(claim, effect):
        return None
    if effect is not None and known_state(effect, now) is State.AMBIGUOUS:
        return _note_silent_worker(claim, effect, now)
    if effect is not None and (denied := approvals.record_denial(effect, now)):
        return denied
    claim = _with_past_denials(claim, effect)
    decision = _decision(claim, effect)
    if isinstance(decision, Denial):
        return None
    if effect is None:
        return _first_attempt(claim, decision, now)
    if not is_free(effect) or _mismatch(claim, effect):
        return None
    if _joins_request(claim, effect):
        return _approved_start(claim, decision, effect, now)
    return _next_attempt(claim, decision, effect, now)


def is_own(claim: Claim, effect: Effect) -> bool:
    return effect.spec.attempt.id == claim.attempt_id


def may_have_acted(claim: Claim, effect: Effect) -> bool:
    """Whether the record shows another attempt that did, or may have."""
    return not (is_own(claim, effect) or is_free(effect))


def may_execute(claim: Claim, effect: Effect, now: datetime) -> bool:
    return is_own(claim, effect) and has_live_lease(effect, now) and not in_conflict(effect)


def refusal(claim: Claim, effect: Effect | None, now: datetime) -> EffectError | None:
    """Why a caller that holds no claim gets no result. `None` means that it replays."""
    claim, subject = _with_past_denials(claim, effect), claim.subject
    if effect is not None and (mismatch := _mismatch(claim, effect)):
        message = f"Its key already belongs to {mismatch}.{_mismatch_advice(claim, effect)}"
        return subject.error(ArgumentsMismatch, "Mismatch", message)
    if effect is not None and not is_free(effect):
        grant = claim.decision
        verification = grant.policy.spec.verification if isinstance(grant, Grant) else None
        return unsettled(subject, effect, now, verification)
    denial = _decision(claim, effect)
    if isinstance(denial, Grant):
        assert effect is not None
        return _awaits_approval(claim, denial, effect, now)
    if denial.reason in (RetryBlock.DENIED, RetryBlock.HISTORY_FULL):
        error = subject.error(PolicyDenied, denial.reason, denial.message)
        error.agent_outcome = "needs_review"  # Only a person can change that.
        return error
    command = f"kubectl get effectpolicies -n {subject.namespace}"
    kind = EffectPaused if denial.is_pause else PolicyDenied
    return subject.error(kind, denial.reason, denial.message, command)


def unsettled(
    subject: Subject, effect: Effect, now: datetime, verification: Verification | None = None
) -> EffectError | None:
    """Why the outcome is not known yet, if it is not."""
    status, number = effect.status, effect.spec.attempt.number
    if resolution := disputes_failure(effect):
        message = (
            f"{visible(resolution.by)} says that attempt {resolution.attempt} took effect after "
            "all, so nothing runs until the operator has recorded that."
        )
        return subject.error(AmbiguousEffect, "ResolutionWaiting", message)
    if status.state in (State.COMMITTED, State.FAILED):
        return None
    if conflict := condition(effect, CONFLICT):
        message = f"{conflict.message} A person must read its history and resolve it."
        return subject.error(AmbiguousEffect, "Conflict", message)
    if approvals.is_pending(effect):
        message = f"Attempt {number} awaits approval."
        return subject.error(ApprovalRequired, AWAITING_APPROVAL, message, commands.approve(effect))
    if status.lease_expires_at and has_live_lease(effect, now):
        message = (
            f"Attempt {number} is running, with a lease until "
            f"{format_time(status.lease_expires_at.replace(microsecond=0))}. "
            "Come back later, or pass wait= for its outcome."
        )
        return subject.error(EffectInProgress, "LeaseLive", message)
    message = (
        f"Nobody knows whether attempt {number} took effect, so it will not run again until a "
        "verifier or a person has said."
    )
    if workers.may_send(effect):
        message += " Its worker has not reported, and may still send."
    news, command = _way_out_of_doubt(effect, verification)
    return subject.error(AmbiguousEffect, "OutcomeUnknown", message + news, command)


def _way_out_of_doubt(effect: Effect, verification: Verification | None) -> tuple[str, str]:
    """What is being done about it, and the command to run next."""
    status, meta = effect.status, effect.metadata
    wait = f"kubeffect wait {meta.name} -n {meta.namespace} --settled"
    if status.check:
        return " A verifier is checking it now.", wait
    if due := status.schedule and status.schedule.next_check_at:
        return f" A check is due at {format_time(due.replace(microsecond=0))}.", wait
    if not (verification and verification.verifier) or condition(effect, SCHEDULE_ENDED):
        return "", commands.resolve(effect)
    if verification.when is When.ON_REQUEST or status.schedule:
        return "", commands.reconcile(effect)
    return " Its policy has a verifier check each doubt.", wait


def _mismatch_advice(claim: Claim, effect: Effect) -> str:
    """Never another key: if this is a redelivery, that would make the call twice."""
    spec, grant = effect.spec, claim.decision
    if spec.action != claim.action:
        return " One key names one call across all actions. If the action was renamed, undo that."
    if spec.attempt.compensates != claim.compensates:
        return ""
    is_comparable = isinstance(grant, Grant) and history.owner(effect) is spec.attempt
    ours = grant.recorded if isinstance(grant, Grant) and is_comparable else None
    path = _first_difference(spec.attempt.arguments or {}, ours or {})
    which = (
        f"The argument {visible(path)} differs."
        if path
        else "Which one differs is not known: only those in the policy's `record` are stored."
    )
    return (
        f" {which} If it changes from one delivery to the next and is no part of what the call "
        "does, name it in ignore=. Otherwise a person must decide which call was meant."
    )


def _first_difference(stored: Json, ours: Json) -> str | None:
    """The path of a value that both have, and that differs. `record` may have changed since."""
    for name in sorted(stored.keys() & ours.keys()):
        if (theirs := stored[name]) != ours[name]:
            is_nested = isinstance(theirs, dict) and isinstance(ours[name], dict)
            inner = _first_difference(theirs, ours[name]) if is_nested else None
            return f"{name}.{inner:.200}" if inner else name
    return None


def _with_past_denials(claim: Claim, effect: Effect | None) -> Claim:
    if effect and isinstance(claim.decision, Grant) and approvals.was_ever_denied(effect):
        return replace(claim, decision=replace(claim.decision, follows_denial=True))
    return claim


def _decision(claim: Claim, effect: Effect | None) -> Grant | Denial:
    if effect is None:
        return for_attempt(claim.decision, 1)
    if denial := approvals.denial_of(effect, claim.identity):
        return denial
    number = effect.spec.attempt.number + (0 if _joins_request(claim, effect) else 1)
    decision, refused = for_attempt(claim.decision, number), _permanent_refusal(claim, effect)
    if isinstance(decision, Denial):
        return refused or decision
    decision = decision.unless(refused)
    if isinstance(decision, Grant) and not history.has_room_for_a_claim(effect):
        message = (
            "Its history has no room for another doubt, so it may not run. No attempt has acted: "
            "mend what makes them fail, then have an administrator delete this Effect."
        )
        return Denial(RetryBlock.HISTORY_FULL.value, message)
    if isinstance(decision, Grant) and decision.follows_denial and claim.observes:
        # Nobody would wait for a request, and the store takes no other claim after a denial.
        return Denial(AWAITING_APPROVAL, "A person has denied a call under this key.")
    return decision


def _permanent_refusal(claim: Claim, effect: Effect) -> Denial | None:
    if (entry := history.permanent_refusal(effect, claim.identity)) is None:
        return None
    why = f" ({visible(entry.message)})" if entry.message else ""
    message = (
        f"Attempt {entry.attempt} was refused for good{why}, so these arguments are not tried "
        "again. A call with other arguments may run."
    )
    return Denial(RetryBlock.PERMANENT.value, message)


def _joins_request(claim: Claim, effect: Effect) -> bool:
    """A request stands until its arguments change, or a changed policy asks for something else."""
    request, grant = effect.spec.attempt, claim.decision
    if not approvals.is_pending(effect) or _has_other_arguments(claim, request):
        return False
    if isinstance(grant, Denial) or _was_made_under(request, grant):
        return True
    asked = (request.approvals_required, request.arguments)
    return asked == (_approvals_required(grant), grant.recorded)


def _has_other_arguments(claim: Claim, request: AttemptSpec) -> bool:
    """The digest skips an argument at its default, which a deploy may change. `record` does not."""
    grant = claim.decision
    return not is_same_call(claim.identity, request) or (
        isinstance(grant, Grant)
        and _was_made_under(request, grant)
        and request.arguments != grant.recorded
    )


def _was_made_under(request: AttemptSpec, grant: Grant) -> bool:
    meta = grant.policy.metadata
    return (request.policy, request.policy_generation) == (meta.name, meta.generation)


def _approvals_required(grant: Grant) -> int | None:
    return grant.policy.spec.approval_terms.required if grant.needs_approval else None


def _awaits_approval(claim: Claim, grant: Grant, effect: Effect, now: datetime) -> ApprovalRequired:
    terms = grant.policy.spec.approval_terms
    given = approvals.live(effect, terms, now, claim.user)
    void = approvals.void_approvals(effect, terms, now, claim.user)
    why = "".join(f"The approval by {visible(user)} {cause}. " for user, cause in void.items())
    holder = f"The policy {grant.policy.metadata.name}"
    message = (
        f"{'An earlier denial' if grant.follows_denial else holder} holds this call for approval, "
        f"and attempt {effect.spec.attempt.number} has {len(given)} of the "
        f"{approvals.required(effect, terms)} that it needs. "
        f"{why}Call again once it is approved, or pass wait=."
    )
    command = commands.approve(effect)
    return claim.subject.error(ApprovalRequired, AWAITING_APPROVAL, message, command)


def _mismatch(claim: Claim, effect: Effect) -> str | None:
    spec = effect.spec
    if (spec.action, spec.key) != (claim.action, claim.subject.key):
        return f"the action {spec.action}"
    is_seeded = spec.attempt.arguments_digest == ANY_ARGUMENTS  # It cannot know what it undid.
    is_fixed = effect.status.state is not State.FAILED and not is_seeded
    if spec.attempt.compensates != claim.compensates and is_fixed:
        return f"a call that undoes {spec.attempt.compensates or 'nothing'}"
    if approvals.is_pending(effect):
        is_replaced = claim.has_waited and _has_other_arguments(claim, spec.attempt)
        return "a newer request with other arguments" if is_replaced else None
    if effect.status.state is State.FAILED or is_same_call(claim.identity, history.owner(effect)):
        return None
    # In a conflict between two calls, neither may be sent off to use another key.
    is_open = effect.status.state is not State.COMMITTED
    if is_open and is_same_call(claim.identity, spec.attempt):
        return None
    return "a call with other arguments"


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
    was_looked_at = condition(effect, LEASE_EXPIRED) and effect.status.attention is None
    return marked.with_status(attention=None) if was_looked_at else marked


def _attempt(claim: Claim, grant: Grant, number: int, idempotency_key: str) -> AttemptSpec:
    return AttemptSpec(
        number=number,
        # A request has an id of its own, so that nobody takes it for their claim to run.
        id=f"{claim.attempt_id}-request" if grant.needs_approval else claim.attempt_id,
        by=claim.user,
        host=claim.host,
        worker=claim.worker,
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
        approvals_required=_approvals_required(grant),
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
    last = effect.spec.attempt
    key = idempotency.for_next_attempt(effect, claim.identity, claim.idempotency)
    attempt = _attempt(claim, grant, last.number + 1, key)
    listed = attempt.number <= history.LISTED_ATTEMPTS
    entry = _opening(claim, attempt.number, now, is_request=grant.needs_approval)
    if not is_same_call(claim.identity, last):
        replaced = idempotency.replaced(effect, claim.idempotency)
        entry = entry.replace(replaced=replaced)
        listed = listed or idempotency.is_news(effect, replaced, claim.idempotency)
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
    return _with_attempt(advance(effect, entry.replace(approved=approved)), attempt, grant, now)


def _with_attempt(effect: Effect, attempt: AttemptSpec, grant: Grant, now: datetime) -> Effect:
    effect = heard_from_worker(without_condition(effect, RESOLUTION_REJECTED), now)
    effect = effect.with_status(worker_gone=None)
    if effect.status.state is State.EXECUTING:
        facts = write_keys.kept_facts(attempt.idempotency_key, effect.status.facts)
        effect = effect.with_status(lease_expires_at=_lease(grant, now), facts=facts)
    return effect.replace(spec=effect.spec.replace(attempt=attempt, approvals=None))
