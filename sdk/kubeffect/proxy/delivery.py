"""Sending a reply to the caller."""

import asyncio
import logging
from collections.abc import AsyncIterator

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable

from kubeffect.proxy import headers
from kubeffect.proxy.messages import Reply

log = logging.getLogger("kubeffect")

READER_SECONDS = 60
"""How long a caller may leave a reply unread."""


async def deliver(
    reply: Reply, method: str, receive: ASGIReceiveCallable, send: ASGISendCallable
) -> None:
    """If the reply breaks off, so does the connection: the caller never takes a part for all."""

    async def write(body: bytes, *, is_last: bool = False) -> None:
        async with asyncio.timeout(READER_SECONDS):
            await send({"type": "http.response.body", "body": body, "more_body": not is_last})

    async def relay(rest: AsyncIterator[bytes]) -> None:
        hung_up = asyncio.ensure_future(receive())
        try:
            async for chunk in rest:
                if hung_up.done():
                    return
                await write(chunk)
        finally:
            hung_up.cancel()
        await write(b"", is_last=True)

    fields, has_body = reply.headers, reply.status not in (204, 304)
    if reply.rest is None and has_body and method != "HEAD":
        fields = headers.with_header(fields, "content-length", str(len(reply.body)))
    try:
        await send(
            {
                "type": "http.response.start",
                "status": reply.status,
                "headers": headers.encoded(fields),
            }
        )
        await write(reply.body if has_body else b"", is_last=reply.rest is None)
        if reply.rest is not None:
            await relay(reply.rest)
    except (Exception, asyncio.CancelledError) as error:
        log.warning("A reply broke off on its way to the caller (%s)", type(error).__name__)
    finally:
        await reply.close()
