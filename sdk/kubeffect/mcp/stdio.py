"""Serving one client on standard input and output."""

import asyncio
import json
import os
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from mcp import stdio_server
from mcp.shared.message import SessionMessage
from mcp.types import PARSE_ERROR, JSONRPCError

from kubeffect.errors import SetupError
from kubeffect.mcp import messages, surrogates
from kubeffect.mcp.relay import Gateway
from kubeffect.mcp.servers import MAX_MESSAGE_BYTES
from kubeffect.mcp.sessions import Session

# Clients kill a server about two seconds after they close its input.
_GRACE_SECONDS = 1


async def serve(gateway: Gateway, stop: asyncio.Event) -> None:
    # The SDK's own reader has no limit, and a thread that would keep the process from ending.
    feed, lines = anyio.create_memory_object_stream[bytes]()
    threading.Thread(target=_read, args=(feed, asyncio.get_running_loop()), daemon=True).start()

    async def readable() -> AsyncIterator[bytes]:
        """The SDK answers only what looks like a request, and a client would wait for ever."""
        async for line in lines:
            if (refusal := _refusal(line)) is None:
                yield surrogates.repaired(line)
            else:
                with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
                    await outgoing.send(SessionMessage(refusal))

    server_left = False
    try:
        async with stdio_server(stdin=cast(Any, readable())) as (incoming, outgoing), outgoing:
            server_left = await Session(gateway, incoming, outgoing).run(stop, _GRACE_SECONDS)
            feed.close()
            async for _ in incoming:
                pass
    except* BrokenPipeError:
        pass  # The client has gone.
    if server_left:
        raise SetupError("The server has stopped. Start the gateway again.")


def _refusal(line: bytes) -> JSONRPCError | None:
    try:
        message = json.loads(line)
    except json.JSONDecodeError:
        return messages.error(None, PARSE_ERROR, "That line is not JSON. Send one message a line.")
    except (ValueError, RecursionError):
        return None  # The SDK answers these.
    if isinstance(message, dict) and (
        isinstance(message.get("method"), str)
        or message.keys() >= {"id", "method"}
        or message.keys() & {"result", "error"}
    ):
        return None
    limit = f"{MAX_MESSAGE_BYTES // 2**20} MiB"
    return messages.invalid_request(
        f"Send one JSON-RPC message a line, of at most {limit}, and no batch."
    )


def _read(feed: MemoryObjectSendStream[bytes], loop: asyncio.AbstractEventLoop) -> None:
    with suppress(Exception), os.fdopen(os.dup(0), "rb") as stdin:
        while line := stdin.readline(MAX_MESSAGE_BYTES + 1):
            if len(line) > MAX_MESSAGE_BYTES:
                while line and not line.endswith(b"\n"):
                    line = stdin.readline(MAX_MESSAGE_BYTES)
                line = b"[]"  # It gets the refusal that a batch gets.
            if not line.isspace():
                asyncio.run_coroutine_threadsafe(feed.send(line), loop).result()
    with suppress(RuntimeError):  # The loop has ended.
        loop.call_soon_threadsafe(feed.close)
