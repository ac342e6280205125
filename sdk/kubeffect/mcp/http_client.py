"""HTTP to a server at a URL. It keeps what the SDK drops: how a request was turned away."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID
from mcp.types import INVALID_REQUEST, ErrorData
from pydantic_core import from_json

from kubeffect.mcp import surrogates
from kubeffect.mcp.messages import object_at

NO_SESSION = {MCP_SESSION_ID: ""}
"""Headers for a request that must go without the session, which the SDK never forgets."""

_MAX_ERROR_BYTES = 2**16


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
        # For a session that they do not know, many servers say 400 in place of the protocol's 404.
        lost_session = MCP_SESSION_ID in request.headers and response.status_code in (400, 404)
        is_before_tool = _is_before_tool(response)
        if request.method == "POST" and (lost_session or is_before_tool):
            error = await _error_of(response)
            raise Rejected(error, is_before_tool=is_before_tool, lost_session=lost_session)
        return response


def _is_before_tool(response: httpx2.Response) -> bool:
    """By the protocol's rules for sessions and tokens. A firewall may say 403 to a tool's reply."""
    if response.status_code == 403:
        return "insufficient_scope" in response.headers.get("www-authenticate", "")
    if response.status_code == 404:
        return MCP_SESSION_ID in response.request.headers
    return response.status_code == 401


async def _error_of(response: httpx2.Response) -> ErrorData:
    body = b""
    try:
        with suppress(httpx2.HTTPError, ValueError):
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MAX_ERROR_BYTES:
                    break
            return ErrorData.model_validate(object_at(from_json(body), "error"))
    finally:
        await response.aclose()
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
