"""The one server that the proxy sends to.

httpcore is below the layer of a client that retries, redirects, keeps cookies and reads proxy
variables. It sends the bytes that it is given, once, and says when the first of them will leave.
"""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpcore2 as httpcore

from kubeffect.proxy import headers
from kubeffect.proxy.config import ProxyConfig, Route
from kubeffect.proxy.limits import Slot
from kubeffect.proxy.messages import Reply, Request
from kubeffect.proxy.problems import SEE_LOG, Cause

CONNECT_SECONDS = 10
# Servers close an idle connection after two seconds or more.
_IDLE_SECONDS = 1
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH")
_TIMED_OUT, _STOPPED = "Timeout", "ProxyStopped"


class ClaimLost(Exception):
    pass


class Upstream:
    def __init__(self, config: ProxyConfig) -> None:
        self._url = httpcore.URL(config.upstream)
        self.host, self._prefix = urlsplit(config.upstream)[1:3]
        self._tls = ssl.create_default_context() if self._url.scheme == b"https" else None
        self._pool = httpcore.AsyncConnectionPool(
            ssl_context=self._tls, max_connections=None, keepalive_expiry=_IDLE_SECONDS
        )

    async def close(self) -> None:
        await self._pool.aclose()

    async def send(self, request: Request, trace: object, *, reuse: bool) -> httpcore.Response:
        fields = [("host", self.host), *request.headers]
        if request.body or request.method in _METHODS_WITH_BODY:
            fields = headers.with_header(fields, "content-length", str(len(request.body)))
        if not reuse:
            fields.append(("connection", "close"))
        target = self._prefix + request.path + (f"?{request.query}" if request.query else "")
        url = httpcore.URL(
            scheme=self._url.scheme, host=self._url.host, port=self._url.port, target=target
        )
        sender = self._pool if reuse else httpcore.AsyncHTTPConnection(url.origin, self._tls)
        return await sender.handle_async_request(
            httpcore.Request(
                request.method,
                url,
                headers=headers.encoded(fields),
                content=request.body,
                extensions={"trace": trace, "timeout": {"connect": CONNECT_SECONDS}},
            )
        )


@dataclass
class NoReply:
    """How far a request came that got no whole reply."""

    cause: str = ""
    """A name alone, since an error's text may quote the request."""
    has_begun: bool = False
    """Whether its first byte may have left."""
    status: int | None = None
    explanation: str = ""
    """For the log."""

    @property
    def problem(self) -> tuple[Cause, str]:
        if not self.has_begun:
            return Cause.NOT_SENT, f"It did not reach the upstream ({self.cause}). {SEE_LOG}"
        is_late = self.cause in (_TIMED_OUT, _STOPPED)
        return Cause.TIMED_OUT if is_late else Cause.NO_REPLY, f"It was sent ({self.cause})."


class Forwarding:
    """The requests of one route."""

    def __init__(self, upstream: Upstream, config: ProxyConfig, route: Route) -> None:
        self.route = route
        self._upstream = upstream
        self._timeout = (route.timeout or config.timeout).total_seconds()
        self._always_reuses = config.reuse_connections

    def _reuses(self, request: Request) -> bool:
        """A connection that the upstream closes just as it is used again would make a doubt. And
        a body that it leaves unread would be its next request, whatever route that has.
        """
        if self.route.pass_through:
            return not request.body
        return self._always_reuses

    async def whole(
        self, request: Request, may_send: Callable[[], bool], slot: Slot
    ) -> Reply | NoReply:
        """A reply that is longer than is read ahead counts as whole, and has a `rest`."""
        return await self._try(request, may_send, slot)

    async def streamed(self, request: Request) -> Reply | NoReply:
        return await self._try(request, lambda: True, None)

    async def _try(
        self, request: Request, may_send: Callable[[], bool], slot: Slot | None
    ) -> Reply | NoReply:
        progress = NoReply()

        async def trace(event: str, _: object) -> None:
            if event == "http11.send_request_headers.started":
                # Now, since a name look-up or a handshake may have taken longer than the lease.
                if not may_send():
                    raise ClaimLost
                progress.has_begun = True

        try:
            async with asyncio.timeout(self._timeout):
                response = await self._upstream.send(request, trace, reuse=self._reuses(request))
                progress.status = response.status
                return await self._read(response, slot)
        except asyncio.CancelledError:
            progress.cause = progress.explanation = _STOPPED  # Its end must still be reported.
        except Exception as error:
            progress.cause = _TIMED_OUT if type(error) is TimeoutError else type(error).__name__
            progress.explanation = progress.cause
            # That one is the system's word on a name, an address or a certificate.
            if isinstance(error, httpcore.ConnectError):
                progress.explanation = f"no connection to {self._upstream.host} ({error})"
        return progress

    async def _read(self, response: httpcore.Response, slot: Slot | None) -> Reply:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(response.aclose)
            if not 200 <= response.status <= 599:
                raise httpcore.RemoteProtocolError("HTTP has no such status.")
            reply = Reply(response.status, headers.forwarded(headers.decoded(response.headers)))
            chunks = response.aiter_stream()
            reply.body, is_whole = await slot.read_ahead(chunks) if slot else (b"", False)
            if not is_whole:
                reply.rest, reply.close = self._rest(chunks), stack.pop_all().aclose
            return reply

    async def _rest(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        while True:
            async with asyncio.timeout(self._timeout):
                chunk = await anext(chunks, None)
            if chunk is None:
                return
            yield chunk
