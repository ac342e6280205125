"""The sessions of clients that make a handshake. Many leave without ending theirs."""

import asyncio
import secrets

from mcp.server.streamable_http import StreamableHTTPServerTransport
from starlette.types import Message, Receive, Scope, Send

from kubeffect.concurrency import ticks
from kubeffect.mcp.relay import Gateway
from kubeffect.mcp.sessions import Session

MAX_SESSIONS = 64
GRACE_SECONDS = 10

_IDLE_SECONDS = 1800


class _HttpSession:
    def __init__(self) -> None:
        self.id = secrets.token_hex(16)
        self.transport = StreamableHTTPServerTransport(self.id, idle_timeout=_IDLE_SECONDS)
        self.session: Session | None = None
        self.used_at = ticks()
        self.methods: list[str] = []
        """Of its open HTTP requests."""

    @property
    def is_busy(self) -> bool:
        return self.session is None or self.session.is_busy or "POST" in self.methods

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.methods.append(scope["method"])
        try:
            await self.transport.handle_request(scope, receive, send)
        finally:
            self.methods.remove(scope["method"])
            self.used_at = ticks()


class HttpSessions:
    def __init__(self, gateway: Gateway, stop: asyncio.Event) -> None:
        self._gateway = gateway
        self._stop = stop
        self._open: dict[str, _HttpSession] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._open

    @property
    def are_all_busy(self) -> bool:
        return sum(each.is_busy for each in self._open.values()) >= MAX_SESSIONS

    async def handle(self, session_id: str, scope: Scope, receive: Receive, send: Send) -> None:
        await self._open[session_id].handle(scope, receive, send)

    async def open(self, scope: Scope, receive: Receive, send: Send) -> None:
        new, ready, is_open = _HttpSession(), asyncio.Event(), False
        self._open[new.id] = new

        async def watch(message: Message) -> None:
            nonlocal is_open
            if message.get("status", 400) < 400:
                is_open = True
                self._make_room()  # Only now, so that a bad request ends nobody's session.
            await send(message)

        self._tasks.add(task := asyncio.create_task(self._run(new, ready)))
        task.add_done_callback(self._tasks.discard)
        try:
            await ready.wait()
            await new.handle(scope, receive, watch)
        finally:
            if not is_open:
                self._open.pop(new.id, None)
                await new.transport.terminate()

    async def closed(self) -> None:
        await asyncio.gather(*self._tasks)

    async def _run(self, new: _HttpSession, ready: asyncio.Event) -> None:
        try:
            async with new.transport.connect() as streams:
                new.session = Session(self._gateway, *streams)
                ready.set()
                assert new.transport.idle_scope is not None
                with new.transport.idle_scope:
                    await new.session.run(self._stop, GRACE_SECONDS)
        finally:
            self._open.pop(new.id, None)
            await new.transport.terminate()

    def _make_room(self) -> None:
        """The oldest idle sessions go. One whose client still listens is the last to."""
        idle = [each for each in self._open.values() if not each.is_busy]
        idle.sort(key=lambda each: (bool(each.methods), each.used_at))
        for each in idle[: max(0, len(self._open) - MAX_SESSIONS)]:
            del self._open[each.id]
            assert each.transport.idle_scope is not None
            each.transport.idle_scope.cancel()
