"""Sending a reply to the caller."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable

from uvicorn._types import ASGIReceiveCallable, ASGISendCallable

from kubeffect.proxy import headers
from kubeffect.proxy.messages import Reply

log = logging.getLogger("kubeffect")

READER_SECONDS = 60
"""How long a caller may leave a reply unread."""
_PIECE_BYTES = 64 * 1024


async def deliver(
    reply: Reply, method: str, receive: ASGIReceiveCallable, send: ASGISendCallable
) -> None:
    """If the reply breaks off, so does the connection: the caller never takes a part for all."""

    async def write(body: bytes, *, is_last: bool = False) -> None:
        # In pieces, so that a request stays open, and counted, while much of its reply is unread.
        for start in range(0, len(body) or 1, _PIECE_BYTES):
            end = start + _PIECE_BYTES
            has_more = not is_last or end < len(body)
            async with asyncio.timeout(READER_SECONDS):
                await send(
                    {"type": "http.response.body", "body": body[start:end], "more_body": has_more}
                )

    async def relay(rest: AsyncIterator[bytes]) -> None:
        async for chunk in rest:
            await write(chunk)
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
            await _until_hang_up(relay(reply.rest), receive)
    except (Exception, asyncio.CancelledError) as error:
        log.warning("A reply broke off on its way to the caller (%s)", type(error).__name__)
    finally:
        await reply.close()


async def _until_hang_up(work: Awaitable[None], receive: ASGIReceiveCallable) -> None:
    """The request's body has been read, so all that is left to receive is its end."""
    working, listening = asyncio.ensure_future(work), asyncio.ensure_future(receive())
    try:
        await asyncio.wait((working, listening), return_when=asyncio.FIRST_COMPLETED)
    finally:
        listening.cancel()
        working.cancel()
        await asyncio.wait((working,))
    if not working.cancelled():
        working.result()
