"""One call's requests to the server, and what its last reply means."""

import asyncio
import secrets
from dataclasses import dataclass, field

from mcp.types import CLIENT_CAPABILITIES_META_KEY, ErrorData, JSONRPCError, JSONRPCRequest

from kubeffect.api.base import Json
from kubeffect.errors import NotExecuted
from kubeffect.mcp import replays
from kubeffect.mcp.config import Tool
from kubeffect.mcp.consent import Consent
from kubeffect.mcp.messages import Listener, Reply, meta_of, object_at, with_meta
from kubeffect.mcp.outcomes import text_content, without_outcome
from kubeffect.mcp.upstream import NotSent, Refused, Upstream

TICKET_PREFIX = "kubeffect:"

_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
_INPUT_SECONDS = 600


class ToolError(Exception):
    """The names of these three go into the Effect's history."""


class UnfinishedResult(Exception):
    pass


class NotConfirmed(Exception):
    pass


@dataclass
class Turn:
    """One request of the client's. A call takes several if the server asks for input."""

    request: JSONRPCRequest
    listener: Listener
    question: asyncio.Future[Json] = field(default_factory=asyncio.Future)


class Exchange:
    def __init__(self, tool: Tool, listed: Json | None, upstream: Upstream, first: Turn) -> None:
        self.given: Json = (first.request.params or {}).get("arguments") or {}
        """The client's arguments."""
        self.arguments = self.given
        """As the server gets them."""
        self.answer: Json = {}
        self.error: ErrorData | None = None
        self._tool = tool
        self._listed = listed
        self._upstream = upstream
        self._first = first
        self._consent = Consent()
        self._waiting: tuple[str, asyncio.Future[Turn]] | None = None

    def resume(self, following: Turn) -> bool:
        """Takes the request if it answers this call's open question. A ticket works once."""
        if self._waiting is None or self._waiting[1].done():
            return False
        ticket, next_turn = self._waiting
        params = following.request.params or {}
        asked = (params.get("requestState"), params.get("name"), params.get("arguments") or {})
        if asked != (ticket, self._tool.name, self.given):
            return False
        next_turn.set_result(following)
        return True

    async def run(self, meta: Json) -> Json:
        """Gives a success, and raises for anything else. `meta` goes with each request."""
        turn = self._first
        try:
            reply = await self._send(turn, _opening(turn.request.params or {}), meta)
        except NotSent:
            raise NotExecuted("The server could not be reached, so nothing was sent.") from None
        except Refused as refusal:
            self._note_error(refusal.error)
            raise NotExecuted(
                f"The server refused it before the tool, with MCP error {refusal.error.code}."
            ) from None
        # A server that asks for input may already have acted, so the attempt stays open,
        # and an error that answers a later request says nothing about the first.
        while not isinstance(reply, JSONRPCError) and _is_question(reply.result):
            state = reply.result.get("requestState")
            self._consent.note_questions(reply.result)
            turn = await self._ask_client(turn, reply.result)
            params = dict(turn.request.params or {})
            del params["requestState"]
            try:
                reply = await self._send(
                    turn, params | ({"requestState": state} if state else {}), meta
                )
            except Refused as refusal:
                self._note_error(refusal.error)
                raise ToolError from None
        return self._result_of(reply, has_asked=turn is not self._first)

    async def _send(self, turn: Turn, params: Json, meta: Json) -> Reply:
        if self.arguments:
            params = params | {"arguments": self.arguments}
        params = with_meta(params, meta | _without_tasks(meta_of(params)))
        request = turn.request.model_copy(update={"params": params})
        self._consent.note_answers(params)
        assert self._tool.timeout is not None
        async with asyncio.timeout(self._tool.timeout.total_seconds()):
            return await self._upstream.request(request, turn.listener, self._listed, self._consent)

    async def _ask_client(self, turn: Turn, question: Json) -> Turn:
        ticket, following = self._waiting = TICKET_PREFIX + secrets.token_hex(16), asyncio.Future()
        turn.question.set_result(without_outcome(question) | {"requestState": ticket})
        async with asyncio.timeout(_INPUT_SECONDS):
            return await following

    def _note_error(self, error: ErrorData) -> None:
        self.error = error
        self.answer = {"content": [text_content(f"MCP error {error.code}: {error.message}")]}

    def _result_of(self, reply: Reply, *, has_asked: bool) -> Json:
        if isinstance(reply, JSONRPCError):
            said = reply.error.message
            self._note_error(reply.error)
        elif not replays.is_final(reply.result):
            raise UnfinishedResult
        else:
            self.answer = reply.result
            if not reply.result.get("isError"):
                if not self._consent.is_given:
                    raise NotConfirmed
                return reply.result
            said = next((c["text"] for c in reply.result["content"] if c.get("type") == "text"), "")
        # These errors leave out the server's text, which would be stored.
        if not has_asked and said.startswith(self._tool.permanent_errors):
            message = "The server's error is among the tool's permanentErrors."
            raise NotExecuted(message, permanent=True)
        if not has_asked and said.startswith(self._tool.not_executed_errors):
            raise NotExecuted("The server's error is among the tool's notExecutedErrors.")
        raise ToolError


def _is_question(result: Json) -> bool:
    return result.get("resultType") == "input_required"


def _opening(params: Json) -> Json:
    """An answer to a question of an attempt that has ended is nothing to a new one."""
    if not str(params.get("requestState")).startswith(TICKET_PREFIX):
        return params
    return {k: v for k, v in params.items() if k not in ("requestState", "inputResponses")}


def _without_tasks(meta: Json) -> Json:
    """A task would answer before the work is done, so the server is not offered one."""
    capabilities = object_at(meta, CLIENT_CAPABILITIES_META_KEY)
    if _TASKS_EXTENSION not in (extensions := object_at(capabilities, "extensions")):
        return {}
    kept = {k: v for k, v in extensions.items() if k != _TASKS_EXTENSION}
    return {CLIENT_CAPABILITIES_META_KEY: capabilities | {"extensions": kept}}
