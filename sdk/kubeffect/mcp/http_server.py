"""Serving many clients over streamable HTTP."""

import asyncio
import hmac
import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field

import uvicorn
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.transport_security import (
    RequestBodyLimitMiddleware,
    TransportSecurityMiddleware,
    TransportSecuritySettings,
)
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from sse_starlette.sse import AppStatus
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from kubeffect.errors import SetupError
from kubeffect.listening import Address
from kubeffect.mcp import messages, surrogates
from kubeffect.mcp.http_sessions import GRACE_SECONDS, HttpSessions
from kubeffect.mcp.relay import Gateway, Relay
from kubeffect.mcp.servers import MAX_MESSAGE_BYTES
from kubeffect.mcp.stateless_http import exchange, json_response

log = logging.getLogger("kubeffect")

TOKEN_VARIABLE = "KUBEFFECT_MCP_TOKEN"
PATH = "/mcp"

_LOOPBACK_NAMES = ("127.0.0.1", "localhost", "[::1]")


@dataclass(frozen=True)
class HttpEndpoint:
    """Where the gateway listens, and whom it lets in."""

    address: Address
    allowed_hosts: Sequence[str]
    token: str = field(default_factory=lambda: os.environ.get(TOKEN_VARIABLE, ""), repr=False)

    def __post_init__(self) -> None:
        if not self.address.ip.is_loopback and not (self.token.strip() and self.allowed_hosts):
            raise SetupError(
                f"Whoever reaches {self.address.ip} could call tools under the gateway's account. "
                f"Set {TOKEN_VARIABLE}, and give the name that clients use with --allow-host."
            )

    def security(self) -> TransportSecuritySettings:
        names = (*_LOOPBACK_NAMES, self.address.host, *self.allowed_hosts)
        hosts = [host for name in names for host in (name, f"{name}:*")]
        origins = [f"{scheme}://{host}" for scheme in ("http", "https") for host in hosts]
        return TransportSecuritySettings(allowed_hosts=hosts, allowed_origins=origins)

    def is_authorized(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.encode("latin-1"), os.fsencode(self.token.strip()))
        return not self.token or (scheme.lower() == "bearer" and bool(given) and is_right)


async def serve(gateway: Gateway, endpoint: HttpEndpoint, stop: asyncio.Event) -> None:
    listener, app = endpoint.address.listen(), _App(gateway, endpoint, stop)
    config = uvicorn.Config(
        RequestBodyLimitMiddleware(app, MAX_MESSAGE_BYTES),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        timeout_graceful_shutdown=GRACE_SECONDS,
    )
    # By default a signal cuts every stream, and a call that then ends could not be answered.
    AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
    server = uvicorn.Server(config)

    async def end_on_stop() -> None:
        # uvicorn hears the same signals, but only those that come once it has started.
        await stop.wait()
        server.should_exit = True

    ending = asyncio.create_task(end_on_stop())
    log.info("Listening on %s%s", endpoint.address.url(listener), PATH)
    try:
        await server.serve([listener])
    finally:
        ending.cancel()
        await app.close()


def _repairing(receive: Receive) -> Receive:
    repairer = surrogates.Repairer()

    async def repaired() -> Message:
        message = await receive()
        if "body" not in message:
            return message
        body = repairer.feed(message["body"], final=not message.get("more_body"))
        return {**message, "body": body}

    return repaired


class _App:
    def __init__(self, gateway: Gateway, endpoint: HttpEndpoint, stop: asyncio.Event) -> None:
        self._gateway = gateway
        self._endpoint = endpoint
        self._stop = stop
        self._security = TransportSecurityMiddleware(endpoint.security())
        self._shared = Relay(gateway)
        self._sessions = HttpSessions(gateway, stop)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        receive = _repairing(receive)
        request = Request(scope, receive)
        version = request.headers.get(MCP_PROTOCOL_VERSION_HEADER)
        has_sessions = version is None or version in HANDSHAKE_PROTOCOL_VERSIONS
        session = request.headers.get(MCP_SESSION_ID_HEADER) if has_sessions else None
        if refusal := await self._refusal(request, session, has_sessions):
            await refusal(scope, receive, send)
        elif session is not None:
            await self._sessions.handle(session, scope, receive, send)
        elif has_sessions:
            await self._sessions.open(scope, receive, send)
        else:
            if self._shared.ended.is_set():
                self._shared = Relay(self._gateway)
            await exchange(self._shared, request, send)

    async def close(self) -> None:
        self._stop.set()
        await asyncio.gather(self._shared.close(), self._sessions.closed())

    async def _refusal(
        self, request: Request, session: str | None, has_sessions: bool
    ) -> Response | None:
        if rebound := await self._security.validate_request(request, request.method == "POST"):
            return rebound
        if not self._endpoint.is_authorized(request):
            return Response("Send the gateway's token.", 401, {"WWW-Authenticate": "Bearer"})
        if request.scope["path"].rstrip("/") != PATH:
            return Response(f"The gateway is at {PATH}.", 404)
        if session is not None and session not in self._sessions:
            return json_response(messages.invalid_request("The session has ended."), 404)
        if session is None and request.method != "POST":
            return Response(status_code=405, headers={"Allow": "POST"})
        if has_sessions and session is None and self._sessions.are_all_busy:
            return json_response(messages.invalid_request("Every session is busy. Try again."), 503)
        return None
