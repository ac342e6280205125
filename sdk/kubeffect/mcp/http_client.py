"""HTTP to a server at a URL. It keeps what the SDK drops: how a request was turned away."""

import secrets
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID
from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.types import INVALID_REQUEST, ErrorData
from pydantic_core import from_json

from kubeffect.mcp import surrogates
from kubeffect.mcp.messages import object_at

NO_SESSION = {MCP_SESSION_ID: ""}
"""Headers for a request that must go without the session, which the SDK never forgets."""

_MAX_ERROR_BYTES = 2**16
_LISTING_SECONDS = 10


class Rejected(httpx2.RequestError):
    """Raised through the SDK, which gives it back as the cause of the request's failure."""

    def __init__(self, error: ErrorData, *, is_before_tool: bool, lost_session: bool) -> None:
        super().__init__("The server turned the request away.")
        self.error = error
        self.is_before_tool = is_before_tool
        self.lost_session = lost_session


class Client(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.headers.get(MCP_SESSION_ID) == "":
            del request.headers[MCP_SESSION_ID]
        received = await super().send(request, **options)
        headers = received.headers.copy()
        for name in ("content-encoding", "content-length"):
            headers.pop(name, None)
        response = httpx2.Response(
            received.status_code, headers=headers, stream=_Repaired(received), request=request
        )
        response.next_request = received.next_request
        if request.method == "POST" and (rejected := await self._rejection(response)):
            raise rejected
        return response

    async def _rejection(self, response: httpx2.Response) -> Rejected | None:
        """By the protocol's rules for sessions and tokens. A firewall may say 403 to a reply."""
        status, has_session = response.status_code, MCP_SESSION_ID in response.request.headers
        lacks_scope = "insufficient_scope" in response.headers.get("www-authenticate", "")
        is_about_token = status == 401 or (status == 403 and lacks_scope)
        if not (is_about_token or (has_session and status in (400, 404))):
            return None
        said = await _reason_of(response)
        error = said if isinstance(said, ErrorData) else _error_for(response)
        if status != 400:
            return Rejected(error, is_before_tool=True, lost_session=status == 404)
        # Many servers say 400 to a session that they do not know. But it may also be the tool's
        # own, so it counts only if a request that runs no tool gets the very same answer.
        other = await self._refusal_of_a_listing(response.request)
        return Rejected(error, is_before_tool=other == said, lost_session=other is not None)

    async def _refusal_of_a_listing(self, like: httpx2.Request) -> ErrorData | bytes | None:
        """The reason for a 400 to `tools/list` in that request's session, if it gets one."""
        names = ("accept", MCP_SESSION_ID, MCP_PROTOCOL_VERSION_HEADER)
        listing = self.build_request(
            "POST",
            like.url,
            headers={name: like.headers[name] for name in names if name in like.headers},
            json={"jsonrpc": "2.0", "id": secrets.token_hex(8), "method": "tools/list"},
            timeout=_LISTING_SECONDS,
        )
        with suppress(httpx2.HTTPError):
            async with aclosing(await super().send(listing, stream=True)) as response:
                return await _reason_of(response) if response.status_code == 400 else None
        return None


async def _reason_of(response: httpx2.Response) -> ErrorData | bytes:
    """Its JSON-RPC error, or else the start of its body."""
    body = b""
    async with aclosing(response):
        with suppress(httpx2.HTTPError, ValueError):
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MAX_ERROR_BYTES:
                    break
            return ErrorData.model_validate(object_at(from_json(body), "error"))
    return body


def _error_for(response: httpx2.Response) -> ErrorData:
    status = f"{response.status_code} {response.reason_phrase}"
    return ErrorData(code=INVALID_REQUEST, message=f"The server answered HTTP {status}.")


class _Repaired(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        decoder = surrogates.Decoder("replace")
        async for chunk in self._response.aiter_bytes():
            yield decoder.decode(chunk).encode()
        yield decoder.decode(b"", final=True).encode()

    async def aclose(self) -> None:
        await self._response.aclose()
