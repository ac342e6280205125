"""The one claim protocol. Every way in, sync or async, makes its claims here."""

from __future__ import annotations

import math
import secrets
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial

from kubeffect.api.base import Json
from kubeffect.api.effect import AttemptSpec, Effect, State
from kubeffect.api.policy import EffectPolicySpec
from kubeffect.core.claims import observing, refusals
from kubeffect.core.claims.attempts import decide_claim
from kubeffect.core.claims.claim import Claim, is_own, may_execute, may_have_acted
from kubeffect.core.effects import leases, reports, write_keys
from kubeffect.core.effects.callers import is_anothers
from kubeffect.core.effects.idempotency import for_unclaimed_call
from kubeffect.core.effects.reports import NEVER_STARTED, Report
from kubeffect.core.messages import commands
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import Denial, Grant
from kubeffect.core.runs import stops
from kubeffect.engine import outbox, processes
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.held_claim import HeldClaim, ObservedClaim
from kubeffect.engine.intent import Intent, Refusal, Replay
from kubeffect.engine.permit import Permit
from kubeffect.engine.unclaimed import Unclaimed, Unrecorded
from kubeffect.errors import EffectPaused, LedgerUnavailable, PolicyDenied
from kubeffect.store.deadline import Deadline
from kubeffect.store.errors import StoreError
from kubeffect.store.writes import Unread, change

ClaimResult = Permit | Replay | Refusal

# Bounded, or an outage would leave a task behind for every call that it refused.
_RELEASE_SECONDS = 120


def claim(
    context: LedgerContext,
    intent: Intent,
    deadline: Deadline,
    *,
    has_waited: bool = False,
    trace_id: str | None = None,
) -> ClaimResult:
    """One try at a key. It blocks."""
    hurried = context.hurried_deadline(intent.action)
    request = _ClaimRequest(context, intent, hurried or deadline, has_waited, trace_id)
    try:
        with context.explained(intent.key):
            result = request.run()
    except LedgerUnavailable as error:
        if policy := request.observing_policy:
            if hurried is None:
                context.hurry()
            return request.unrecorded(policy, error.args[0])
        if request.key_may_have_acted:
            error.agent_outcome = "not_sure_if_saved"
        return Refusal(error)
    context.hurry_until = -math.inf
    return result


def too_late(subject: Subject) -> LedgerUnavailable:
    message = "The claim's lease ended before the call could start, so nothing ran."
    return subject.error(LedgerUnavailable, "SlowClaim", message, commands.CLUSTER_STATUS)


@dataclass(repr=False)
class _ClaimRequest:
    context: LedgerContext
    intent: Intent
    deadline: Deadline
    has_waited: bool
    trace_id: str | None
    attempt_id: str = field(default_factory=partial(secrets.token_hex, 16))
    has_written: bool = False
    key_may_have_acted: bool = False
    latest: Effect | None = None
    """The record as it was last read, or last sent to be written."""

    def run(self) -> ClaimResult:
        context, store = self.context, self.context.store
        try:
            wanted, effect = self._write_as_current_user()
        except BaseException as error:
            # The claim may be stored, and would become a doubt about a call that never began.
            runs_anyway = isinstance(error, StoreError) and self.observing_policy
            if not (runs_anyway or (isinstance(error, StoreError) and error.is_refusal)):
                self._report_later(NEVER_STARTED)
            raise
        grant = wanted.decision
        if effect is not None and isinstance(grant, Grant) and wanted.observes:
            return self._observed(wanted, effect, grant.policy.spec)
        if effect is not None and is_own(wanted, effect):
            if isinstance(grant, Grant) and may_execute(wanted, effect, store.now()):
                return HeldClaim(context, wanted.subject, effect, grant.policy.spec)
            effect = self._give_up()
        refusal = refusals.refusal(wanted, effect, store.now())
        if isinstance(refusal, PolicyDenied | EffectPaused):
            context.emit_denial(wanted.subject, refusal)
        if refusal is not None:
            return Refusal(refusal, effect)
        assert effect is not None
        return Replay(wanted.subject, effect)

    def _observed(self, wanted: Claim, effect: Effect, policy: EffectPolicySpec) -> Permit:
        if is_own(wanted, effect):
            return ObservedClaim(self.context, wanted.subject, effect, policy)
        if observing.is_recorded(wanted, effect):
            permit = Unclaimed(self.context, wanted.subject, self._unclaimed_attempt(), policy)
            key = permit.attempt.idempotency_key
            permit.kept_facts = write_keys.kept_facts(key, effect.status.facts) or {}
            return permit
        return self.unrecorded(policy, "Its history is full.")

    @cached_property
    def observing_policy(self) -> EffectPolicySpec | None:
        """Asked once, so that a claim is never both released and run."""
        return self.context.policies.observing(self.intent.action)

    def unrecorded(self, policy: EffectPolicySpec, cause: str) -> Unrecorded:
        return Unrecorded(
            self.context,
            self.context.subject(self.intent.key),
            self._unclaimed_attempt(),
            policy,
            action=self.intent.action,
            cause=cause,
            report_later=self._report_later,
        )

    def _unclaimed_attempt(self) -> AttemptSpec:
        """What the executor is shown as its attempt. It is never stored."""
        intent, effect = self.intent, self.latest
        if effect is None:
            key = intent.idempotency.first(self.context.namespace, intent.key)
        elif is_anothers(effect, intent.caller):
            # Under the record's key, the provider could answer with the first caller's reply.
            key = intent.idempotency.first(self.context.namespace, self.attempt_id)
        else:
            key = for_unclaimed_call(effect, intent.action, intent.identity, intent.idempotency)
        return AttemptSpec(
            number=effect.spec.attempt.number if effect else 1,
            id=self.attempt_id,
            by="unclaimed",
            arguments_digest=intent.identity.digest,
            full_arguments=intent.identity.full_arguments,
            idempotency_key=key,
        )

    def _write_as_current_user(self) -> tuple[Claim, Effect | None]:
        """A credential that is replaced during the write may be another user's."""
        store = self.context.store
        user = store.user(self.deadline)
        try:
            return self._write(self._wanted(user))
        except StoreError as error:
            if not error.is_refusal or store.user(self.deadline) == user:
                raise
        return self._write(self._wanted(store.user(self.deadline)))

    def _wanted(self, user: str) -> Claim:
        context, intent = self.context, self.intent
        decision = context.policies.decide(intent.by(user), self.deadline)
        return Claim(
            subject=Subject(context.namespace, intent.name, intent.key, context.flags),
            action=intent.action,
            identity=intent.identity,
            attempt_id=self.attempt_id,
            user=user,
            host=socket.gethostname(),
            worker=intent.worker(context.store.bound_pod),
            has_ended=processes.has_ended,
            decision=self._unless_nothing_to_undo(decision),
            has_waited=self.has_waited,
            trace_id=self.trace_id,
            compensates=intent.compensates,
            idempotency=intent.idempotency,
            context=intent.context,
            caller=intent.caller,
        )

    def _unless_nothing_to_undo(self, decision: Grant | Denial) -> Grant | Denial:
        context, name = self.context, self.intent.compensates
        if name is None or isinstance(decision, Denial):
            return decision
        target = context.store.get(Effect, context.namespace, name, self.deadline)
        return decision.unless(stops.undo_denial(name, target))

    def _write(self, wanted: Claim) -> tuple[Claim, Effect | None]:
        store, policies = self.context.store, self.context.policies
        changed: Effect | None = None

        def decide(effect: Effect | None, now: datetime) -> Effect | None:
            nonlocal wanted, changed
            self.latest, changed = effect, None
            self.key_may_have_acted = effect is not None and may_have_acted(wanted, effect)
            if effect is not None and wanted.observes and observing.is_recorded(wanted, effect):
                return None
            if effect is not None and (approvals.is_pending(effect) or wanted.observes):
                # A cached policy may be older than one that asks for approval, or that enforces.
                decision = policies.decide_afresh(self.intent.by(wanted.user), self.deadline)
                wanted = replace(wanted, decision=self._unless_nothing_to_undo(decision))
                now = store.now()
            changed = decide_claim(wanted, effect, now)
            if changed is None and effect is not None and wanted.observes:
                changed = observing.count(wanted, effect, now)
            self.latest = changed or effect
            self.has_written |= changed is not None
            return changed

        def on_conflict() -> None:
            self.key_may_have_acted = True

        def is_unfinished(written: Effect) -> bool:
            """It only recorded a denial, which may be of other arguments, or a silent worker."""
            if wanted.observes:
                return not observing.is_recorded(wanted, written)
            return written.status.state is State.FAILED

        place = wanted.subject.namespace, wanted.subject.name
        write = partial(change, store, Effect, *place, decide, self.deadline)
        expects_new = not self.has_waited and isinstance(wanted.decision, Grant)
        effect = write(assume=None if expects_new else Unread.UNREAD, on_conflict=on_conflict)
        while changed is not None and is_unfinished(changed):
            effect = write(assume=effect, on_conflict=on_conflict)
        return wanted, effect

    def _report(self, report: Report, binds: Sequence[Json] = ()) -> Effect | None:
        """For a claim that may have been stored, though nobody holds it."""

        def decide(effect: Effect | None, now: datetime) -> Effect | None:
            if effect is None or effect.spec.attempt.id != self.attempt_id:
                return None
            effect = leases.bind_each(effect, self.attempt_id, binds, now) or effect
            return reports.record(effect.spec.attempt, report, effect, now)

        context = self.context
        return change(context.store, Effect, context.namespace, self.intent.name, decide)

    def _report_later(self, report: Report, binds: Sequence[Json] = ()) -> None:
        if self.has_written:
            outbox.keep_trying(partial(self._report, report, binds), _RELEASE_SECONDS)

    def _give_up(self) -> Effect:
        """The claim is ours, but by the time we learnt so it no longer allowed a start."""
        try:
            effect = self._report(NEVER_STARTED)
        except BaseException:
            self._report_later(NEVER_STARTED)
            raise
        if effect is not None and effect.status.state is not State.FAILED:
            return effect
        raise too_late(self.context.subject(self.intent.key))
