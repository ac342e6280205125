"""What the server has said about its tools."""

import asyncio
from contextlib import suppress

from mcp.types import JSONRPCRequest, JSONRPCResponse

from kubeffect.api.base import Json
from kubeffect.mcp.upstream import NoReply, Upstream

_MAX_PAGES = 100
_LISTING_SECONDS = 10


class ToolCatalog:
    def __init__(self, upstream: Upstream) -> None:
        self._upstream = upstream
        self._tools: dict[str, Json] = {}

    def note(self, page: Json) -> list[Json]:
        """Takes in a page of `tools/list`, and returns its tools."""
        listed = page.get("tools")
        tools = [
            tool
            for tool in (listed if isinstance(listed, list) else ())
            if isinstance(tool, dict) and isinstance(tool.get("name"), str)
        ]
        self._tools |= {tool["name"]: tool for tool in tools}
        return tools

    def forget(self) -> None:
        self._tools.clear()

    async def find(self, name: str, envelope: Json) -> Json | None:
        """Asks the server if it must, since a client may call what it listed long ago."""
        params: Json = {"_meta": envelope} if envelope else {}
        with suppress(NoReply, TimeoutError):
            async with asyncio.timeout(_LISTING_SECONDS):
                for _ in range(_MAX_PAGES):
                    if name in self._tools:
                        break
                    ask = JSONRPCRequest(jsonrpc="2.0", id=0, method="tools/list", params=params)
                    reply = await self._upstream.forward(ask)
                    if not isinstance(reply, JSONRPCResponse):
                        break
                    self.note(reply.result)
                    if (cursor := reply.result.get("nextCursor")) is None:
                        break
                    params = params | {"cursor": cursor}
        return self._tools.get(name)
