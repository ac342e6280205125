"""What a protected call does beyond the usual, as a step of a run. Every method blocks."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Self

from kubeffect.api.effect import Effect, State
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.run import EffectRun, Profile, Step, Stop, StopKind
from kubeffect.concurrency import pauses
from kubeffect.core.effects import history
from kubeffect.core.effects.identity import Recorded
from kubeffect.core.effects.reports import NEVER_STARTED
from kubeffect.core.messages import commands
from kubeffect.core.messages.subject import Subject
from kubeffect.core.runs import steps as run_steps
from kubeffect.core.runs import stops, writes
from kubeffect.core.runs.outcomes import StopReason
from kubeffect.core.verification import profiles
from kubeffect.engine.claim import ClaimResult, too_late
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.intent import Intent, Refusal, Replay
from kubeffect.engine.permit import Permit
from kubeffect.engine.runs import membership
from kubeffect.engine.runs.membership import RunMember
from kubeffect.errors import (
    AmbiguousEffect,
    ArgumentsMismatch,
    EffectError,
    EffectInProgress,
    InvalidCall,
    LedgerUnavailable,
    PolicyDenied,
    RunStopped,
    may_have_run,
)
from kubeffect.store.protocol import EffectQuery
from kubeffect.store.reads import steps_of
from kubeffect.store.writes import change

_OBSTACLES: dict[str, str] = {
    StopReason.RUN_LOST: "This attempt of the run has ended, or another has taken over",
    StopReason.RUN_LEASE_LAPSED: "The run's holder has not renewed its lease",
    StopReason.TOO_MANY_STEPS: "The run has as many steps as a run may have",
    StopReason.EFFECT_UNDONE: "This step has been undone, so its result no longer stands",
}


class RunStep:
    def __init__(self, member: RunMember, context: LedgerContext, intent: Intent) -> None:
        self.member = member
        self._context = context
        self._intent = intent
        self._step = Step(
            effect=intent.name,
            action=intent.action,
            arguments_digest=intent.identity.digest,
            full_arguments=intent.identity.full_arguments,
            attempt=1,
        )
        self._run: EffectRun | None = None
        self._looks: Iterator[float] | None = None
        self._has_receipt = False
        self._has_stopped = False
        self._has_asked = False

    @classmethod
    def of(cls, context: LedgerContext, intent: Intent) -> Self | None:
        member = membership.for_a_step(context)
        return cls(member, context, intent) if member else None

    def around(self, claim: Callable[[], ClaimResult]) -> ClaimResult:
        """The run notes the step before its claim, and takes a receipt before it is sent."""
        try:
            self._note()
            claimed = claim()
            if not isinstance(claimed, Refusal):
                self._admit(claimed)
        except EffectError as error:
            return Refusal(error)
        return claimed

    def _note(self) -> None:
        """Raises if the run or its profile does not take the step."""
        if self._run is not None:
            return
        with self._context.explained(self._intent.key):
            if self._context.namespace != self.member.namespace:
                message = (
                    f"The run is in the namespace {self.member.namespace}, and this call's ledger "
                    f"in {self._context.namespace}. Use one ledger for both."
                )
                raise InvalidCall(message, reason="AnotherNamespace")
            self._run = run = self._write(self._step)
            if run.spec.profile is not Profile.DEMO:
                self._require_verifier(run.spec.profile)
            if stop := stops.after_an_undo(self._intent.name, self._undos(run)):
                raise self._turned_away(stop)

    def _admit(self, claimed: Permit | Replay) -> None:
        if isinstance(claimed, Replay):
            with may_have_run(LedgerUnavailable):  # It had been committed before.
                self._take_receipt(history.owner(claimed.effect))
            return
        try:
            claimed.keep_alive()
            assert self._run is not None
            if claimed.policy.observes and self._run.spec.profile is not Profile.DEMO:
                self._require_verifier(self._run.spec.profile)  # The mode changed meanwhile.
            self._take_receipt(claimed.attempt)
            if not claimed.may_send():
                raise too_late(claimed.subject)
        except BaseException:
            claimed.finish(NEVER_STARTED)
            raise

    def _take_receipt(self, call: Recorded) -> None:
        """The step takes its Effect's digests, since another release may have made the call."""
        digests = {"arguments_digest": call.arguments_digest, "full_arguments": call.full_arguments}
        with self._context.explained(self._intent.key):
            self._write(self._step.replace(receipt=secrets.token_hex(8), **digests))
        self._has_receipt = True

    def confirm(self) -> float | None:
        """How long to wait for the evidence that the profile needs. Raises if it will not come."""
        assert self._run is not None
        if (profile := self._run.spec.profile) is Profile.DEMO:
            return None
        self._looks = self._looks or pauses(self._run.spec.attempt.confirm_within.total_seconds())
        pause = next(self._looks, None)
        failure: tuple[str, str] | None = None
        timed_out = StopReason.CHECK_TIMED_OUT, "No verdict came in time. Is the operator running?"
        try:
            effect = self._look(profile)
            if effect and run_steps.is_confirmed(effect, profile):
                return None
            failure = stops.failed_check(effect, has_asked=self._has_asked)
        except LedgerUnavailable as error:
            timed_out = StopReason.API_PATH_UNAVAILABLE, error.args[0]
        if failure is None and pause is not None:
            return pause
        code, why = failure or timed_out
        raise self._stopped(
            Stop(kind=StopKind.CHECK, code=code, effect=self._intent.name),
            f"Its step {self._intent.name} was sent, and is not confirmed. {why}",
            commands.inspect(self.member.namespace, self._intent.name),
        )

    def fail(self, error: BaseException, *, was_sent: bool) -> None:
        """Stops the run in this process. It alone does not block: `member.publish` follows."""
        if self._has_stopped:
            return
        stop = stops.stop_for(error).replace(effect=self._intent.name)
        if was_sent and isinstance(error, Exception):
            stop = stop.replace(kind=StopKind.ERROR, code=StopReason.EFFECT_IN_DOUBT)
        may_have_acted = isinstance(error, AmbiguousEffect | ArgumentsMismatch | EffectInProgress)
        receipt = secrets.token_hex(8) if may_have_acted else None
        refused = self._step.replace(refusal=stop.code, receipt=receipt)
        self.member.stop_here(stop, None if self._has_receipt else refused)

    def _write(self, step: Step) -> EffectRun:
        member, is_undo = self.member, self._intent.compensates is not None
        obstacle: Stop | None = None

        def decide(run: EffectRun, now: datetime) -> EffectRun | None:
            nonlocal obstacle
            obstacle = writes.obstacle(run, member.attempt_id, step.effect, now, is_undo=is_undo)
            return None if obstacle else writes.note(run, step)

        run = member.change(decide)
        if run is not None and obstacle is None:
            return run
        raise self._turned_away(obstacle or Stop(kind=StopKind.ERROR, code=StopReason.RUN_LOST))

    def _require_verifier(self, profile: Profile) -> None:
        context, deadline = self._context, self._context.deadline()
        context.policies.refresh(deadline)
        policy = context.policies.governing(self._intent.action)
        if not isinstance(policy, EffectPolicy):
            return  # The claim is refused for that.
        name, source = policy.spec.verifier, context.store.policy_source
        verifier = source.verifier(context.namespace, name, deadline) if name else None
        if lack := profiles.shortfall(profile, policy, verifier):
            command = f"kubectl get effectpolicies,effectverifiers -n {context.namespace}"
            raise context.subject(self._intent.key).error(
                PolicyDenied, lack.code, lack.message, command
            )

    def _undos(self, run: EffectRun) -> Iterable[Effect]:
        """Those of this step, by anyone. Demo verifies nothing, and minds only its own."""
        context, name = self._context, self._intent.name
        if run.spec.profile is Profile.DEMO:
            is_repeat = any(step.effect == name and step.receipt for step in run.status.steps)
            steps = steps_of(context.store, run).values() if is_repeat else ()
            return (effect for effect in steps if effect.spec.attempt.compensates == name)
        # A new key is spared the list, which reads the whole namespace.
        if context.store.get(Effect, context.namespace, name, context.deadline()) is None:
            return ()
        return context.store.effects(EffectQuery(context.namespace, compensates=name))

    def _look(self, profile: Profile) -> Effect | None:
        context, request, asks = self._context, f"run-{secrets.token_hex(8)}", False

        def decide(effect: Effect | None, now: datetime) -> Effect | None:
            nonlocal asks
            if self._has_asked or effect is None or effect.status.state is State.EXECUTING:
                return None  # An outcome that is not written yet is being tried again.
            if run_steps.is_confirmed(effect, profile) or stops.stands_refuted(effect):
                return None
            asks = True
            return stops.ask(effect, request)

        with context.explained(self._intent.key):
            namespace, name = context.namespace, self._intent.name
            effect = change(context.store, Effect, namespace, name, decide, context.deadline())
        self._has_asked |= asks
        return effect

    def _turned_away(self, stop: Stop) -> RunStopped:
        why = _OBSTACLES.get(stop.code, f"The run has stopped ({stop.code})")
        return self._stopped(stop, f"{why}. The call of {self._intent.name} was not sent.")

    def _stopped(self, stop: Stop, message: str, command: str | None = None) -> RunStopped:
        member, self._has_stopped = self.member, True
        member.stop_here(stop)
        run = Subject(member.namespace, member.name, self._intent.key, self._context.flags)
        command = command or writes.inspect(member.namespace, member.name)
        return run.error(RunStopped, stop.code, message, command)
