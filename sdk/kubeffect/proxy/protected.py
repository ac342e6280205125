"""One request on a protected route: claim it, send it once, report, and only then answer."""

import asyncio
import logging
from dataclasses import replace
from functools import partial

from kubeffect.api.effect import Effect, State
from kubeffect.client import tracing
from kubeffect.concurrency import NoThread
from kubeffect.core import agents
from kubeffect.core.effects import endings
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.engine import outbox
from kubeffect.engine.claim import claim
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.intent import Intent, Refusal, Replay
from kubeffect.engine.permit import Permit, claim_in_thread
from kubeffect.errors import AgentOutcome, EffectError, EffectInProgress
from kubeffect.proxy import headers, replays, traces
from kubeffect.proxy.intents import spelled_like_callers
from kubeffect.proxy.limits import Slot
from kubeffect.proxy.messages import Reply, Request
from kubeffect.proxy.problems import DOUBT, Cause, Problem
from kubeffect.proxy.upstream import Forwarding, NoReply

log = logging.getLogger("kubeffect")

OUTCOMES: dict[Reason, AgentOutcome] = {
    Reason.RETURNED: "done",
    Reason.NOT_EXECUTED: "did_not_run",
    Reason.RAISED: "not_sure_if_saved",
}


class ProtectedRequest:
    def __init__(
        self,
        ledger: LedgerContext,
        forwarding: Forwarding,
        request: Request,
        intent: Intent,
        slot: Slot,
    ) -> None:
        self._ledger, self._forwarding = ledger, forwarding
        self._request, self._intent, self._slot = request, intent, slot
        self._trace = tracing.Trace()

    async def answer(self) -> Reply:
        """Raises a `Problem` where the proxy answers by itself."""
        name = self._intent.name
        try:
            with traces.span(self._request, self._intent, self._trace):
                reply, outcome = await self._answer()
        except EffectError as error:
            if not isinstance(error, EffectInProgress):
                log.warning("Refused: %s", str(error).replace("\n", " "))
            raise Problem.of_refusal(error, name) from None
        except NoThread:
            detail = "The proxy could start no thread, so it was not sent. Send it again later."
            raise Problem(Cause.BUSY, detail, "not_sure_if_saved", effect=name) from None
        fields = headers.with_header(reply.headers, headers.OUTCOME, outcome)
        reply.headers = headers.with_header(fields, headers.EFFECT, name)
        return reply

    async def _answer(self) -> tuple[Reply, AgentOutcome]:
        ledger, trace = self._ledger, self._trace
        once = partial(claim, ledger, self._intent, ledger.deadline(), trace_id=trace.id)
        claimed = await claim_in_thread(once)
        if isinstance(claimed, Refusal):
            raise claimed.error
        if isinstance(claimed, Replay):
            trace.attempt, trace.outcome = claimed.effect.spec.attempt.number, "REPLAYED"
            return self._replay(claimed.effect)
        trace.attempt, trace.outcome = claimed.attempt.number, "UNRECORDED"
        return await self._send(claimed)

    def _replay(self, effect: Effect) -> tuple[Reply, AgentOutcome]:
        outcome = agents.standing(effect, self._ledger.now()).outcome
        return replays.replay(effect, self._intent.caller, outcome), outcome

    async def _send(self, permit: Permit) -> tuple[Reply, AgentOutcome]:
        report = endings.of_error("ProxyError")
        try:
            answer = await self._exchange(permit)
            report = self._report_of(answer, permit)
        finally:
            effect = await self._finish(permit, report)
        outcome = self._outcome(report, effect, permit)
        if isinstance(answer, Reply):
            return answer, outcome
        if effect is not None and outcome == "done":  # A webhook came while it ran.
            return self._replay(effect)
        cause, detail = answer.problem
        if outcome == "not_sure_if_saved" and not permit.policy.observes:
            detail = f"{detail} {DOUBT}"
        raise Problem(cause, detail, outcome, effect=self._intent.name)

    async def _exchange(self, permit: Permit) -> Reply | NoReply:
        request = self._request
        key = spelled_like_callers(permit.attempt.idempotency_key, request)
        fields = headers.with_header(request.headers, headers.IDEMPOTENCY_KEY, key)
        # So that any client can read the reply that is stored.
        fields = headers.with_header(fields, "accept-encoding", "identity")
        sent = replace(request, headers=traces.with_parent(fields))
        return await self._forwarding.whole(sent, permit.may_send, self._slot)

    def _report_of(self, answer: Reply | NoReply, permit: Permit) -> Report:
        name = self._intent.name
        if isinstance(answer, NoReply):
            report = endings.of_no_reply(answer.cause, answer.status, has_begun=answer.has_begun)
        else:
            report = endings.of_reply(answer.status, self._forwarding.route.rejected)
        if report.reason is Reason.RAISED:
            log.warning("Effect %s may or may not have happened: %s", name, report.message)
        elif isinstance(answer, NoReply):
            log.warning("Effect %s did not reach the upstream: %s", name, answer.explanation)
        elif report.reason is Reason.RETURNED and permit.policy.store_result:
            try:
                result = replays.to_result(answer, self._request, self._intent.caller)
                return replace(report, result=result)
            except replays.NotStored as why:
                log.warning("A repeat of Effect %s will get 208, and not its reply: %s", name, why)
        return report

    async def _finish(self, permit: Permit, report: Report) -> Effect | None:
        try:
            # In an outage, the wait for a thread is as long as the reports that are before it.
            async with asyncio.timeout(self._ledger.timeout):
                return await outbox.wait_for(partial(permit.finish, report))
        except (TimeoutError, asyncio.CancelledError):
            return None  # The write goes on, and the caller gets its reply.

    def _outcome(self, report: Report, effect: Effect | None, permit: Permit) -> AgentOutcome:
        """The record has the last word: it may hold a conflict, or be owed a confirmation.

        Under `mode: Observe` it may be about another request, so only this one's end counts.
        """
        own = OUTCOMES[report.reason]
        if effect is None:
            is_unconfirmed = own == "done" and permit.attempt.confirm and not permit.policy.observes
            return "not_sure_if_saved" if is_unconfirmed else own
        is_latest = effect.spec.attempt.id == permit.attempt.id
        self._trace.outcome = (effect.status.state if is_latest else State.AMBIGUOUS).value
        if permit.policy.observes:
            return own
        if not is_latest:  # The attempt that took over may be of another request.
            return "not_sure_if_saved"
        return agents.standing(effect, self._ledger.now()).outcome
