"""One protected tool call: claim it, send it, and say what the record then holds."""

import logging

from mcp.types import ErrorData, JSONRPCRequest

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.client import call_context, flow
from kubeffect.client.attempt import running
from kubeffect.client.executor import Call, Executor
from kubeffect.client.options import Options
from kubeffect.core import agents, schedules
from kubeffect.core.agents import CallOutcome
from kubeffect.errors import (
    AlreadyCommitted,
    EffectError,
    InvalidCall,
    LedgerUnavailable,
    NotExecuted,
)
from kubeffect.mcp import identity, refusals, replays, surrogates
from kubeffect.mcp.coercion import coerce
from kubeffect.mcp.config import Tool, folded
from kubeffect.mcp.exchange import Exchange, NotConfirmed, ToolError, Turn, UnfinishedResult
from kubeffect.mcp.messages import meta_of, object_at
from kubeffect.mcp.outcomes import OUTCOME_KEY, ToolOutcome
from kubeffect.mcp.records import Records
from kubeffect.mcp.upstream import NoReply, Upstream

log = logging.getLogger("kubeffect")

IDEMPOTENCY_KEY = "io.kubeffect/idempotencyKey"
CONTEXT_KEY = "io.kubeffect/context"

_WHY: dict[type[Exception], str] = {
    TimeoutError: "No answer came in time.",
    NoReply: "The connection to the server was lost.",
    ToolError: "The server reported an error, and may have acted before it.",
    UnfinishedResult: "The server's answer was not a finished result.",
    NotConfirmed: "The server asked the user and got no yes, so its answer is no proof of success.",
}


class ProtectedCall:
    def __init__(self, tool: Tool, listed: Json | None, upstream: Upstream, first: Turn) -> None:
        self._tool = tool
        self._listed = listed
        self._upstream = upstream
        self._first = first
        self.exchange = Exchange(tool, listed, upstream, first)
        self._name: str | None = None
        self._was_claimed = False
        self._is_observed = False
        self._is_silent = False

    async def run(self, records: Records) -> Json | ErrorData:
        try:
            result = await self._make(records)
        except AlreadyCommitted:
            result = None
        except EffectError as error:
            if isinstance(error, LedgerUnavailable):
                log.error("%s", error)
            return ToolOutcome.of_refusal(error).on()
        except NotExecuted as error:
            outcome = await self._conclude(records, CallOutcome.FAILED, str(error))
            return self._for_client(outcome) or outcome.on(self.exchange.answer)
        except tuple(_WHY) as error:
            why = next(why for kind, why in _WHY.items() if isinstance(error, kind))
            doubt = CallOutcome.GIVEN_UP if self._is_silent else CallOutcome.UNKNOWN
            return self._outcome(doubt, why).on(self.exchange.answer)
        answer, note = self.exchange.answer, ""
        if not (self._was_claimed or self._is_observed):
            answer, note = replays.replay(result, self._listed)
        return (await self._conclude(records, CallOutcome.COMMITTED, note)).on(answer)

    async def _make(self, records: Records) -> object:
        tool = self._tool
        assert tool.action is not None
        try:
            call = await self._prepare(records)
        except InvalidCall as error:
            if not await records.observes(tool.action):
                raise
            log.warning(
                "A call of %s goes to the server with no record, since its policy only observes. "
                "Enforce would refuse it as %s.",
                tool.name,
                error.reason,
            )
            self._is_observed = True
            return await self.exchange.run({})
        self._name = call.intent.name
        return await flow.arun(records.context, call)

    async def _prepare(self, records: Records) -> Call:
        async def send(**_named_arguments: object) -> Json:
            frame = running.get()
            assert frame is not None
            self._was_claimed, self._is_observed = True, frame.held.policy.observes
            self._is_silent = bool(frame.held.attempt.silent) and not self._is_observed
            return await self.exchange.run({IDEMPOTENCY_KEY: frame.attempt.idempotency_key})

        tool, exchange = self._tool, self.exchange
        assert tool.action is not None
        assert tool.key is not None
        if len({folded(name) for name in exchange.given}) < len(exchange.given):
            raise InvalidCall("Two arguments differ only in letter case.", reason="InvalidArgument")
        if self._listed is not None:
            exchange.arguments = coerce(exchange.given, self._listed.get("inputSchema"))
        options = Options(
            ignore=tool.ignore,
            encode=replays.stored,
            decode=lambda data: data,
            idempotency_format=tool.idempotency_format,
        )
        if tool.idempotency_key is not None:
            options["idempotency_key"] = tool.idempotency_key
        executor = Executor(tool.action, send, **options)
        # The config's word comes last, so that a client cannot pass for another.
        with call_context.context(**(_context_of(self._first.request) | tool.context)):
            call = await identity.prepare(
                executor, tool.key, exchange.arguments, exchange.given, self._listed, records
            )
        if surrogates.REPLACEMENT in call.intent.key:
            message = "Its key holds a broken character, so it could be another call's key."
            raise InvalidCall(f"{message} Send the whole value.", reason="InvalidKey")
        # A child may outlive us, and still act.
        return call.made_by(self._upstream.process) if self._upstream.is_child else call

    async def _conclude(self, records: Records, own: CallOutcome, note: str) -> ToolOutcome:
        """The record has the last word: it may hold a conflict, or be owed a confirmation.

        Under `mode: Observe` it may be about another call, so only this call's `own` end counts.
        """

        def is_being_confirmed(effect: Effect) -> bool:
            now = records.now()
            is_unconfirmed = agents.standing(effect, now) is CallOutcome.UNCONFIRMED
            return is_unconfirmed and schedules.is_open(effect, now)

        if self._is_observed or self._name is None:
            return self._outcome(own, note)
        standing = CallOutcome.UNKNOWN
        try:
            if effect := await records.get(self._name):
                effect = await records.wait_while(effect, is_being_confirmed)
                standing = agents.standing(effect, records.now())
        except LedgerUnavailable as error:
            log.error("%s", error)
            note = f"{note} Its record cannot be read.".lstrip()
        has_succeeded = self._was_claimed and own is CallOutcome.COMMITTED
        is_blocked = standing in (CallOutcome.DENIED, CallOutcome.HISTORY_FULL)
        if has_succeeded and (is_blocked or standing.outcome == "did_not_run"):
            # As the record will say, once our report has reached it.
            standing = CallOutcome.CONFLICT
        return self._outcome(standing, note)

    def _outcome(self, standing: CallOutcome, note: str) -> ToolOutcome:
        details: Json = {"replayed": not (self._was_claimed or self._is_observed)}
        if self.exchange.error is not None:
            details["error"] = self.exchange.error.model_dump(exclude_none=True)
        of = ToolOutcome.of_observed if self._is_observed else ToolOutcome.of
        return of(standing, self._name, note, **details)

    def _for_client(self, outcome: ToolOutcome) -> ErrorData | None:
        """The server's refusal, if the client will mend its cause and call again."""
        if (error := self.exchange.error) is None or outcome.outcome != "did_not_run":
            return None
        if not refusals.is_for_client(error, self._first.request, self._upstream.handshake.params):
            return None
        data = object_at(error.data) | {OUTCOME_KEY: outcome.to_dict()}
        return error.model_copy(update={"data": data})


def _context_of(request: JSONRPCRequest) -> Json:
    if isinstance(given := meta_of(request.params).get(CONTEXT_KEY), dict | None):
        return given or {}
    message = f'Give `_meta["{CONTEXT_KEY}"]` as an object, or leave it out.'
    raise InvalidCall(message, reason="InvalidContext")
