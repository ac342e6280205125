"""The steps of one protected call. `flow` takes them in order, and decides only how to wait."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kubeffect.api.effect import State
from kubeffect.client import hooks, tracing
from kubeffect.client.attempt import Frame, running
from kubeffect.client.executor import Call
from kubeffect.client.in_process_verifier import InProcessVerifier
from kubeffect.concurrency import (
    NoThread,
    is_from_signal_handler,
    pauses,
    reraise_if_from_signal,
    ticks,
)
from kubeffect.core.claims import refusals
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import NEVER_STARTED, Report
from kubeffect.core.effects.unfinished import unfinished_part
from kubeffect.engine import outbox
from kubeffect.engine.claim import claim
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.intent import Refusal, Replay
from kubeffect.engine.permit import Permit
from kubeffect.engine.runs.step import RunStep
from kubeffect.errors import (
    AlreadyCommitted,
    AmbiguousEffect,
    ApprovalRequired,
    ArgumentsMismatch,
    EffectInProgress,
    LedgerUnavailable,
    NotExecuted,
    PolicyDenied,
)
from kubeffect.store.deadline import Deadline

NextStep = Permit | Replay | InProcessVerifier | float
"""Execute, replay, ask the hook, or wait so many seconds and claim again."""


class Invocation:
    def __init__(self, context: LedgerContext, call: Call) -> None:
        hooks.refuse_inside_a_hook()
        call.executor.codec.prepare()
        self.context = context
        self.call = call
        self.trace = tracing.Trace()
        self.step = RunStep.of(context, call.intent)
        self._pauses = pauses(call.executor.wait)
        self._result: Any = None
        self._report = NEVER_STARTED
        self._has_tried = False
        self._has_asked_hook = False
        self._was_sent = False
        self._has_failed = False
        self._outer = running.get()
        if self._outer is not None:
            self._outer.sends.inner_calls.add(self)

    def claim(self, deadline: Deadline) -> NextStep:
        """Blocks. Raises the refusal that ends the call."""
        has_waited, self._has_tried = self._has_tried, True
        intent = self.call.intent
        for name in (intent.name, intent.compensates):
            outbox.catch_up(name, self.context.timeout)
        once = partial(
            claim, self.context, intent, deadline, has_waited=has_waited, trace_id=self.trace.id
        )
        result = self.step.around(once) if self.step else once()
        if isinstance(result, Refusal):
            return self._after(result, has_waited)
        if isinstance(result, Replay):
            self.trace.attempt, self.trace.outcome = result.effect.spec.attempt.number, "REPLAYED"
        return result

    def _after(self, refusal: Refusal, has_waited: bool) -> InProcessVerifier | float:
        error = refusal.error
        if isinstance(error, AmbiguousEffect) and refusal.effect and not self._has_asked_hook:
            self._has_asked_hook = True
            if hook := InProcessVerifier.about(self.context, self.call.executor, refusal.effect):
                return hook
        elif isinstance(error, EffectInProgress | ApprovalRequired):
            if (pause := next(self._pauses, None)) is not None:
                return pause
            if isinstance(error, ApprovalRequired):
                self._did_not_act()
        elif (error.safe_to_retry or isinstance(error, PolicyDenied)) and not has_waited:
            self._did_not_act()
        elif isinstance(error, LedgerUnavailable):
            error.agent_outcome = "not_sure_if_saved"  # We saw an attempt that may have acted.
        raise error

    @contextmanager
    def executing(self, held: Permit) -> Iterator[None]:
        """Around the executor. However that ends, `report` then has what to write."""
        try:
            held.keep_alive()
        except NoThread:
            raise no_thread(self.call) from None
        # At the last moment: no other task runs between this and the executor's first line.
        if self.call.has_changed():
            message = (
                "An argument changed while the call waited for its claim, so it did not run. "
                "Pass a copy of anything that other code may alter."
            )
            raise held.subject.error(ArgumentsMismatch, "ChangedWhileWaiting", message)
        frame = Frame(
            held, self.call.intent.idempotency, integrated_only=self.call.executor.integrated_only
        )
        running.set(frame)
        self._was_sent, self._report = True, Report(Reason.RAISED)
        self.trace.attempt, self.trace.outcome = held.attempt.number, "UNRECORDED"
        try:
            try:
                yield
            except Exception as error:
                frame.conclude(error)
                raise
        except BaseException as error:
            frame.sends.close()  # First, so that nothing is sent between the count and the report.
            if self._report.reason is not Reason.RETURNED:
                self._report = frame.report_of(error)
            if isinstance(error, NotExecuted):
                # On the error itself, since it may go on to a thread that has no outer frame.
                vars(error)["_left_at"] = max(error._left_at, ticks())
            raise
        finally:
            frame.sends.close()
            # An abandoned coroutine is closed in the context of whoever collects it.
            if running.get() is frame:
                running.set(self._outer)

    def returned(self, held: Permit, result: object) -> None:
        if frame := running.get():
            frame.conclude()
        try:
            self._accept(held, result)
        except BaseException as error:
            if is_from_signal_handler(error):
                self._accept(held, result)  # The executor did return, so there is no doubt.
            raise

    def _accept(self, held: Permit, result: object) -> None:
        if (part := unfinished_part(result)) is not None:
            if inspect.iscoroutine(part) or inspect.isgenerator(part):
                part.close()
            holding = "" if part is result else f" that holds a {type(part).__name__}"
            message = (
                f"The executor returned a {type(result).__name__}{holding}, so its work is not "
                "known to be done. Protect the `async def` itself, or finish the work and return "
                "its data."
            )
            raise held.subject.error(AmbiguousEffect, "Unfinished", message)
        if self.context.after_executor:
            self.context.after_executor(held.subject, held.abandon)
        stored = self.call.executor.codec.dump(result) if held.policy.store_result else None
        self._result, self._report = result, Report(Reason.RETURNED, result=stored)

    def defer_report(self, held: Permit) -> bool:
        """Not for a failure or a run's step: what the caller does next depends on their record."""
        return (
            self.call.executor.reports_in_background
            and self._report.reason is Reason.RETURNED
            and self.step is None
            and outbox.defer(self.call.intent.name, partial(held.finish, self._report))
        )

    def report(self, held: Permit) -> None:
        """Blocks."""
        if (effect := held.finish(self._report)) is None:
            return
        if self._was_sent:
            is_latest = effect.spec.attempt.number == self.trace.attempt
            self.trace.outcome = (effect.status.state if is_latest else State.AMBIGUOUS).value
        if effect.status.state is State.FAILED:
            self._has_failed = True
            self._did_not_act()

    def result(self, claimed: Permit | Replay) -> Any:
        if isinstance(claimed, Permit):
            return self._result
        codec, text = self.call.executor.codec, history.stored_result(claimed.effect)
        if text is None and codec.returns_nothing:
            return None
        misfit = None
        if text is not None:
            try:
                return codec.load(text)
            except Exception as error:
                reraise_if_from_signal(error)
                misfit = type(error).__name__
        policy = self.context.policies.governing(self.call.intent.action)
        raise refusals.no_result(claimed.subject, misfit, policy)

    def stop_the_run(self, error: BaseException) -> None:
        """A step that is known to have failed, or to have happened, stops nothing by itself."""
        is_replay = isinstance(error, AlreadyCommitted) and not self._was_sent
        if self.step is not None and not (is_replay or (self._was_sent and self._has_failed)):
            self.step.fail(error, was_sent=self._was_sent)

    def _did_not_act(self) -> None:
        if self._outer is not None:
            self._outer.sends.inner_calls.discard(self)


def no_thread(call: Call) -> LedgerUnavailable:
    message = (
        "No thread could be started to hold its claim, so nothing ran. "
        "Raise this process's limit on threads or memory, and call again."
    )
    return LedgerUnavailable(message, reason="NoThread", key=call.intent.key)
