"""What the gateway does with each message of a client's: answer, protect, refuse or forward."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Any

from mcp.types import (
    CONNECTION_CLOSED,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    METHOD_NOT_FOUND,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)

from kubeffect.api.base import Json
from kubeffect.mcp import messages
from kubeffect.mcp.builtin_tools import BUILTIN_TOOLS
from kubeffect.mcp.catalog import ToolCatalog
from kubeffect.mcp.config import GatewayConfig, Tool, folded
from kubeffect.mcp.exchange import Turn
from kubeffect.mcp.messages import CALL, Listener, Reply
from kubeffect.mcp.outcomes import refused, without_outcome
from kubeffect.mcp.protected_call import ProtectedCall
from kubeffect.mcp.records import Records
from kubeffect.mcp.servers import ServerConnection
from kubeffect.mcp.upstream import NoReply, Upstream

log = logging.getLogger("kubeffect")

MAX_AT_ONCE = 256

_JUDGED_FIELDS = {"name", "arguments", "task"}


@dataclass(frozen=True)
class Gateway:
    config: GatewayConfig
    records: Records
    server: ServerConnection


class Relay:
    """For one connection to the server. `client` is left out when many clients share it."""

    def __init__(self, gateway: Gateway, client: Listener | None = None) -> None:
        self._config = gateway.config
        self._records = gateway.records
        self._client = client
        self._upstream = Upstream(gateway.server, self._unaddressed, lambda: self._catalog.forget())
        self._catalog: ToolCatalog = ToolCatalog(self._upstream)
        self._calls: dict[ProtectedCall, asyncio.Task[Json | ErrorData]] = {}
        self._answering = 0
        self._is_closing = False
        self.ended = self._upstream.ended

    @property
    def has_calls(self) -> bool:
        """One may wait for the client's input, with no request open."""
        return bool(self._calls)

    async def answer(self, request: JSONRPCRequest, listener: Listener) -> Reply:
        """Cancelling this cancels the request."""
        self._answering += 1
        try:
            if request.method == CALL:
                return await self._call(request, listener)
            if folded(request.method) == CALL:
                return messages.error(request.id, METHOD_NOT_FOUND, f"Spell it {CALL}.")
            if self._answering > MAX_AT_ONCE:
                return messages.error(request.id, INTERNAL_ERROR, "Too many requests are open.")
            reply = await self._upstream.forward(request, listener)
            if request.method == "tools/list" and isinstance(reply, JSONRPCResponse):
                reply.result = self._listing(reply.result)
            return reply
        except NoReply:
            return messages.error(request.id, CONNECTION_CLOSED, "The server did not answer.")
        except Exception as error:
            log.error("A request failed in the gateway: %s.", type(error).__name__)
            message = "The gateway failed. The request may have taken effect."
            return messages.error(request.id, INTERNAL_ERROR, message)
        finally:
            self._answering -= 1

    def pass_on(self, message: JSONRPCNotification | Reply) -> None:
        if isinstance(message, JSONRPCNotification) and folded(message.method) == CALL:
            log.warning("A tool call with no id was dropped: no outcome could be reported.")
        else:
            self._upstream.send(message)

    def refuse_new_calls(self) -> None:
        """One that began now might be cut off, and become a doubt for nothing."""
        self._is_closing = True

    async def close(self) -> None:
        """Calls that have not ended are recorded as doubts."""
        self.refuse_new_calls()
        if calls := list(self._calls.values()):
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)
        await self._upstream.close()

    async def _unaddressed(self, message: JSONRPCMessage, working: list[Listener]) -> None:
        if getattr(message, "method", None) == "notifications/tools/list_changed":
            self._catalog.forget()
        # Over HTTP, a client need not listen for anything but the replies to its requests.
        if len(working) == 1 or (working and self._client and isinstance(message, JSONRPCRequest)):
            await working[-1](message)
        elif self._client is not None:
            await self._client(message)

    def _listing(self, page: Json) -> Json:
        shown = []
        for listed in self._catalog.note(page):
            if tool := self._config.tool(listed["name"]):
                # `execution` offers tasks.
                shown.append({k: v for k, v in listed.items() if k != "execution" or not tool.key})
        if page.get("nextCursor") is None:
            shown += [tool.listing() for tool in BUILTIN_TOOLS.values()]
        return page | {"tools": shown}

    async def _call(self, request: JSONRPCRequest, listener: Listener) -> Reply:
        params = request.params or {}
        name, arguments = params.get("name"), params.get("arguments")
        # Some JSON decoders ignore letter case, and would read a field that was not judged.
        has_twin = any(folded(key) in _JUDGED_FIELDS for key in params.keys() - _JUDGED_FIELDS)
        if has_twin or not isinstance(name, str) or not isinstance(arguments, dict | None):
            message = "A call has a `name`, which is text, and `arguments`, which are an object."
            return messages.error(request.id, INVALID_PARAMS, message)
        turn = Turn(request, listener)
        if resumed := next((call for call in self._calls if call.exchange.resume(turn)), None):
            result = await self._follow(resumed, turn)
        elif self._is_closing or max(self._answering, len(self._calls) + 1) > MAX_AT_ONCE:
            result = refused("Busy", "The gateway is busy, or stopping. Call again later.")
        elif name in BUILTIN_TOOLS:
            result = await BUILTIN_TOOLS[name].call(self._records, arguments or {})
        elif (tool := self._config.tool(name)) is None:
            result = refused("ToolNotAllowed", "The gateway's config does not allow this tool.")
        elif tool.pass_through:
            return await self._pass_through(name, request, listener)
        elif params.get("task") is None:
            result = await self._protect(tool, turn)
        elif tool.action and await self._records.observes(tool.action):
            return await self._pass_through(name, request, listener)
        else:
            result = refused("TaskNotAllowed", "This tool cannot run as a task. Call it directly.")
        if isinstance(result, ErrorData):
            return JSONRPCError(jsonrpc="2.0", id=request.id, error=result)
        return JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result)

    async def _pass_through(self, name: str, request: JSONRPCRequest, listener: Listener) -> Reply:
        envelope = messages.envelope_of(request)
        listed = await self._catalog.find(name, envelope) if envelope else None
        reply = await self._upstream.forward(request, listener, listed)
        if isinstance(reply, JSONRPCResponse):
            reply.result = without_outcome(reply.result)
        return reply

    async def _protect(self, tool: Tool, turn: Turn) -> Json | ErrorData:
        listed = await self._catalog.find(tool.name, messages.envelope_of(turn.request))
        call = ProtectedCall(self._config.for_call(tool), listed, self._upstream, turn)
        self._calls[call] = asyncio.create_task(call.run(self._records))
        self._calls[call].add_done_callback(lambda _: self._calls.pop(call))
        return await self._follow(call, turn)

    async def _follow(self, call: ProtectedCall, turn: Turn) -> Json | ErrorData:
        """Until the call ends, or has a question for the client."""
        running = self._calls[call]
        try:
            ends: list[asyncio.Future[Any]] = [running, turn.question]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            running.cancel()
            raise
        return running.result() if running.done() else turn.question.result()
