"""One connection to the server, opened by its first message.

Requests go out under ids of the gateway's own. Under the client's, the reply to a ping could be
taken for the result of a protected call with the same id.
"""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY
from mcp.types import (
    HEADER_MISMATCH,
    ErrorData,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
)

from kubeffect.api.base import Json
from kubeffect.api.worker import Process
from kubeffect.mcp import messages, refusals
from kubeffect.mcp.consent import Consent, OpenQuestions
from kubeffect.mcp.handshake import INITIALIZE, INITIALIZED, Handshake
from kubeffect.mcp.http_client import NO_SESSION, Rejected
from kubeffect.mcp.messages import Listener, Reply, meta_of, with_meta
from kubeffect.mcp.servers import ServerConnection

log = logging.getLogger("kubeffect")

_MAX_QUEUED = 1024
_CLOSING_SECONDS = 10
_HANDSHAKE_SECONDS = 10

Unaddressed = Callable[[JSONRPCRequest | JSONRPCNotification, list[Listener]], Awaitable[None]]
"""Takes a message that names no request, with the listeners of those that it may be about."""


class NoReply(Exception):
    pass


class NotSent(NoReply):
    """The server cannot have seen the request."""


class Refused(NoReply):
    """The server turned the request away, before any tool could run."""

    def __init__(self, error: ErrorData) -> None:
        self.error = error


class ConnectionLost(NoReply):
    pass


@dataclass
class _Pending:
    request: JSONRPCRequest
    listener: Listener | None
    progress_token: object
    consent: Consent
    session: int
    reply: asyncio.Future[Reply] = field(default_factory=asyncio.Future)
    may_be_sent: bool = False
    may_have_begun: bool = False
    """The server has reported progress, or asked the client something, since it was sent."""


class Upstream:
    def __init__(
        self,
        connect: ServerConnection,
        unaddressed: Unaddressed,
        on_new_release: Callable[[], None],
    ) -> None:
        """`on_new_release` is called at a sign that the server's tools may have changed."""
        self.handshake = Handshake()
        self.ended = asyncio.Event()
        self.is_child = connect.is_child
        self.process: Process | None = None
        """The server's, once it has started as our child."""
        self._connect = connect
        self._questions = OpenQuestions()
        self._unaddressed = unaddressed
        self._outbox: asyncio.Queue[SessionMessage] = asyncio.Queue(_MAX_QUEUED)
        self._pending: dict[object, _Pending] = {}
        self._ids = itertools.count(1)
        self._on_new_release = on_new_release
        self._session = 0
        self._is_session_lost = False
        self._renewing = asyncio.Lock()
        self._running: asyncio.Task[None] | None = None

    async def request(
        self,
        request: JSONRPCRequest,
        listener: Listener | None = None,
        listed: Json | None = None,
        consent: Consent | None = None,
    ) -> Reply:
        """Cancelling this cancels the request. `listed` describes the tool that it calls."""
        if (self._is_session_lost or self._renewing.locked()) and request.method != INITIALIZE:
            await self._renew_session()
        return await self._exchange(request, listener, listed, consent)

    async def forward(
        self, request: JSONRPCRequest, listener: Listener | None = None, listed: Json | None = None
    ) -> Reply:
        """For what is not protected. If it met a session that had ended, it is sent in the next."""
        session = self._session
        try:
            try:
                return await self.request(request, listener, listed)
            except Refused:
                if not self._is_session_lost and self._session == session:
                    raise
            return await self.request(request, listener, listed)
        except Refused as refusal:
            return JSONRPCError(jsonrpc="2.0", id=request.id, error=refusal.error)

    async def _renew_session(self) -> None:
        async with self._renewing:
            if not self._is_session_lost or self.handshake.initialize is None:
                return
            try:
                async with asyncio.timeout(_HANDSHAKE_SECONDS):
                    reply = await self._exchange(self.handshake.initialize)
                    if isinstance(reply, JSONRPCError):
                        raise Refused(reply.error)
                    self.send(INITIALIZED)
                    for setting in list(self.handshake.settings.values()):
                        await self._exchange(setting)
            except (ConnectionLost, TimeoutError):
                raise NotSent from None  # That is, the request which waits for the session.
            log.info("The server had ended its session, so a new one was opened.")

    async def _exchange(
        self,
        request: JSONRPCRequest,
        listener: Listener | None = None,
        listed: Json | None = None,
        consent: Consent | None = None,
    ) -> Reply:
        own_id = next(self._ids)
        sent = request.model_copy(update={"id": own_id})
        token = meta_of(request.params).get("progressToken")
        if self._by_token(token):  # Clients choose theirs independently.
            token = f"kubeffect-{own_id}"
            sent.params = with_meta(request.params, {"progressToken": token})
        if self.ended.is_set() or self._outbox.full():
            raise NotSent
        is_opening = request.method == INITIALIZE
        headers = NO_SESSION if is_opening else messages.routing_headers(request, listed)
        self._outbox.put_nowait(self._outgoing(sent, headers))
        pending = _Pending(request, listener, token, consent or Consent(), self._session)
        self._pending[own_id] = pending
        try:
            reply = await pending.reply
        except asyncio.CancelledError:
            if pending.may_be_sent:
                with suppress(asyncio.QueueFull):
                    self._outbox.put_nowait(self._outgoing(messages.cancellation(own_id)))
            raise
        finally:
            del self._pending[own_id]
            self._questions.end(pending.consent)
        reply.id = request.id
        if isinstance(reply, JSONRPCResponse):
            if SUBSCRIPTION_ID_META_KEY in meta_of(reply.result):
                reply.result = with_meta(reply.result, {SUBSCRIPTION_ID_META_KEY: request.id})
            self.handshake.note(request, reply.result)
            if is_opening:
                self._session, self._is_session_lost = self._session + 1, False
        return reply

    def send(self, message: JSONRPCMessage) -> None:
        """For what gets no reply."""
        self._questions.from_client(message)
        try:
            self._outbox.put_nowait(self._outgoing(message))
        except asyncio.QueueFull:
            log.warning("The server has stopped reading, so a message to it was dropped.")

    async def close(self) -> None:
        self.ended.set()
        if self._running is not None:
            await asyncio.wait([self._running], timeout=_CLOSING_SECONDS)
            self._running.cancel()

    def _outgoing(self, message: JSONRPCMessage, headers: Json | None = None) -> SessionMessage:
        if self._running is None and not self.ended.is_set():
            self._running = asyncio.create_task(self._run())
        metadata = ClientMessageMetadata(headers=headers or self.handshake.headers)
        return SessionMessage(message, metadata)

    async def _run(self) -> None:
        try:
            async with self._connect() as (incoming, outgoing, self.process):
                pumps = [*map(asyncio.create_task, (self._read(incoming), self._write(outgoing)))]
                try:
                    for pump in pumps:
                        pump.add_done_callback(lambda _: self.ended.set())
                    await self.ended.wait()
                finally:
                    for pump in pumps:
                        pump.cancel()
                    self._abandon()
                    await asyncio.gather(*pumps, return_exceptions=True)
        except Exception as error:
            why = error.strerror if isinstance(error, OSError) else type(error).__name__
            log.error("The connection to the server failed: %s.", why)
        finally:
            self._abandon()

    def _abandon(self) -> None:
        self.ended.set()
        for pending in self._pending.values():
            if not pending.reply.done():
                pending.reply.set_exception(ConnectionLost if pending.may_be_sent else NotSent)

    async def _write(self, outgoing: Any) -> None:
        while True:
            item = await self._outbox.get()
            if isinstance(item.message, JSONRPCRequest):
                pending = self._pending.get(item.message.id)
                if pending is None or pending.reply.done():
                    continue
                pending.may_be_sent = True
            await outgoing.send(item)

    async def _read(self, incoming: Any) -> None:
        async for item in incoming:
            if isinstance(item, Exception):
                log.warning("The server sent something that is not JSON-RPC. It was dropped.")
            elif isinstance(item.message, JSONRPCRequest | JSONRPCNotification):
                await self._pass_on(item.message)
            else:
                self._settle(item.message, item.metadata)

    def _settle(self, reply: Reply, metadata: object) -> None:
        pending = self._pending.get(reply.id)
        if pending is None or pending.reply.done() or not pending.may_be_sent:
            return
        # Metadata never crosses the wire: with it, the error is the SDK's own.
        if isinstance(cause := getattr(metadata, "cause", None), Rejected):
            if cause.lost_session and pending.session == self._session:
                self._is_session_lost = True
                self._on_new_release()
            self._fail(pending, cause.error, is_before_tool=cause.is_before_tool)
        elif getattr(metadata, "error_type", None) is not None:
            is_unsent = self._connect.was_never_sent(cause)
            pending.reply.set_exception(NotSent if is_unsent else ConnectionLost)
        elif isinstance(reply, JSONRPCError):
            self._fail(pending, reply.error)
        else:
            pending.reply.set_result(reply)

    def _fail(self, pending: _Pending, error: ErrorData, *, is_before_tool: bool = False) -> None:
        if error.code == HEADER_MISMATCH:
            self._on_new_release()  # A tool's schema says which headers its calls need.
        is_refusal = is_before_tool or refusals.is_before_tool(
            error, pending.request, over_http=not self.is_child
        )
        if is_refusal and not (pending.may_have_begun or self._connect.has_redirected):
            pending.reply.set_exception(Refused(error))
        else:
            pending.reply.set_result(JSONRPCError(jsonrpc="2.0", id=None, error=error))

    def _by_token(self, token: object) -> _Pending | None:
        found = (p for p in self._pending.values() if p.progress_token == token)
        return None if token is None else next(found, None)

    async def _pass_on(self, message: JSONRPCRequest | JSONRPCNotification) -> None:
        sent = (p for p in self._pending.values() if p.may_be_sent and not p.reply.done())
        calls = [p for p in sent if p.request.method == messages.CALL]
        self._questions.from_server(message, [call.consent for call in calls])
        if isinstance(message, JSONRPCRequest) and message.method != "ping":
            for call in calls:
                call.may_have_begun = True
        params, about = message.params or {}, None
        subscription = meta_of(params).get(SUBSCRIPTION_ID_META_KEY)
        if isinstance(subscription, int | str):
            if (about := self._pending.get(subscription)) is None:
                return
            message.params = with_meta(params, {SUBSCRIPTION_ID_META_KEY: about.request.id})
        elif about := self._by_token(params.get("progressToken")):
            about.may_have_begun = True
            token = meta_of(about.request.params)["progressToken"]
            message.params = params | {"progressToken": token}
        if about and about.listener:
            await about.listener(message)
            return
        working = [p for p in self._pending.values() if p.request.method != "subscriptions/listen"]
        await self._unaddressed(message, [p.listener for p in working if p.listener])
