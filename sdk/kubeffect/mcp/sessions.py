"""A client with a connection of its own: over stdio, or in a session over HTTP."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from mcp.shared.message import ServerMessageMetadata, SessionMessage
from mcp.types import (
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    RequestId,
)

from kubeffect.mcp import messages
from kubeffect.mcp.relay import Gateway, Relay

_LAST_REPLIES_SECONDS = 15


class Session:
    """`incoming` and `outgoing` are the streams of one of the SDK's transports."""

    def __init__(self, gateway: Gateway, incoming: Any, outgoing: Any) -> None:
        self._incoming = incoming
        self._outgoing = outgoing
        self._relay = Relay(gateway, self._send)
        self._open: dict[RequestId, asyncio.Task[None]] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._open) or self._relay.has_calls

    async def run(self, stop: asyncio.Event, grace: float) -> bool:
        """Until either side leaves, or `stop` is set. Returns whether the server left first."""
        lost = self._relay.ended
        watched = [*map(asyncio.create_task, (self._read(), lost.wait(), stop.wait()))]
        try:
            await asyncio.wait(watched, return_when=asyncio.FIRST_COMPLETED)
            return lost.is_set()
        finally:
            with anyio.CancelScope(shield=True):
                self._relay.refuse_new_calls()
                timeout = _LAST_REPLIES_SECONDS if lost.is_set() else grace
                if self._open:
                    await asyncio.wait(self._open.values(), timeout=timeout)
                for task in (*watched, *self._open.values()):
                    task.cancel()
                await self._relay.close()

    async def _send(self, message: JSONRPCMessage, about: RequestId | None = None) -> None:
        metadata = ServerMessageMetadata(related_request_id=about)
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            await self._outgoing.send(SessionMessage(message, metadata))

    async def _read(self) -> None:
        with suppress(anyio.ClosedResourceError):
            async for item in self._incoming:
                if not isinstance(item, Exception):
                    await self._dispatch(item.message, item.metadata)

    async def _dispatch(self, message: JSONRPCMessage, metadata: object) -> None:
        if isinstance(message, JSONRPCRequest):
            if message.id in self._open:
                await self._send(messages.invalid_request("A request with this id is still open."))
                return
            self._open[message.id] = asyncio.create_task(self._answer(message, metadata))
            await asyncio.sleep(0)  # It is on its way before the next message is.
        elif isinstance(message, JSONRPCNotification) and message.method == messages.CANCELLED:
            cancelled = (message.params or {}).get("requestId")
            if isinstance(cancelled, int | str) and cancelled in self._open:
                self._open[cancelled].cancel()
        else:
            self._relay.pass_on(message)

    async def _answer(self, request: JSONRPCRequest, metadata: object) -> None:
        try:
            reply = await self._relay.answer(request, partial(self._send, about=request.id))
            await self._send(reply)
        except asyncio.CancelledError:
            if end_exchange := getattr(metadata, "on_request_unanswered", None):
                await end_exchange()
            raise
        finally:
            del self._open[request.id]
