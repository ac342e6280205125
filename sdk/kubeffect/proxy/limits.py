"""How much a caller may send, and how many may be served at once."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

from uvicorn._types import ASGIReceiveCallable, HTTPScope

from kubeffect.proxy import headers
from kubeffect.proxy.config import Limits
from kubeffect.proxy.problems import Cause, Problem

MAX_TARGET_BYTES = 8 * 1024
MAX_HEADER_BYTES = 32 * 1024
MAX_HEADERS = 100
HEADER_SECONDS = 30
BODY_SECONDS = 30
MAX_HELD_BYTES = 32 * 2**20
"""Of the bodies of all open requests."""
MAX_HELD_VALUES = 500_000
"""In those that are parsed, since JSON such as `[[],[]]` then takes 60 times its size."""
READ_AHEAD_BYTES = 4 * 2**20
"""Of a reply, before its request is reported."""
MAX_HELD_REPLY_BYTES = 32 * 2**20
LEAST_READ_AHEAD_BYTES = 64 * 1024
"""While the replies of all open requests take `MAX_HELD_REPLY_BYTES`."""


def require_small_head(scope: HTTPScope) -> None:
    if len(scope["raw_path"]) + len(scope["query_string"]) > MAX_TARGET_BYTES:
        detail = f"The limit is {MAX_TARGET_BYTES:,} bytes. Send the data as a body."
        raise Problem(Cause.TARGET_TOO_LONG, detail)
    sizes = [len(name) + len(value) for name, value in scope["headers"]]
    if len(sizes) > MAX_HEADERS or sum(sizes) > MAX_HEADER_BYTES:
        detail = f"The limit is {MAX_HEADERS} headers, of {MAX_HEADER_BYTES:,} bytes in all."
        raise Problem(Cause.HEADERS_TOO_LARGE, detail)


class OpenRequests:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.count = 0
        self.body_bytes = 0
        self.reply_bytes = 0
        self.values = 0

    @contextmanager
    def one_more(self) -> Iterator["Slot"]:
        if self.count >= self.limits.open_requests:
            raise _busy(f"{self.limits.open_requests:,} are open, which is `limits.openRequests`")
        self.count += 1
        slot = Slot(self)
        try:
            yield slot
        finally:
            self.count -= 1
            self.body_bytes -= slot.size
            self.reply_bytes -= slot.reply_size
            self.values -= slot.values


class Slot:
    """The room that one request takes."""

    def __init__(self, owner: OpenRequests) -> None:
        self._owner = owner
        self.size = 0
        self.reply_size = 0
        self.values = 0

    async def read_body(self, fields: headers.Headers, receive: ASGIReceiveCallable) -> bytes:
        # The server has checked that it is one number.
        self._require_small(int(headers.joined(fields, "content-length") or 0))
        body = bytearray()
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while (message := await receive())["type"] == "http.request":
                    self._take(len(message["body"]))
                    body += message["body"]
                    if not message["more_body"]:
                        return bytes(body)
        except TimeoutError:
            raise Problem(Cause.SLOW_BODY, f"Send it within {BODY_SECONDS} seconds.") from None
        raise Problem(Cause.UNREADABLE_REQUEST, "The caller hung up before the body's end.")

    async def read_ahead(self, chunks: AsyncIterator[bytes]) -> tuple[bytes, bool]:
        """As much of a reply as there is room for, and whether that is all of it."""
        owner, body = self._owner, bytearray()
        async for chunk in chunks:
            body += chunk
            self.reply_size += len(chunk)
            owner.reply_bytes += len(chunk)
            is_crowded = owner.reply_bytes >= MAX_HELD_REPLY_BYTES
            if len(body) >= (LEAST_READ_AHEAD_BYTES if is_crowded else READ_AHEAD_BYTES):
                return bytes(body), False
        return bytes(body), True

    def take_values(self, count: int) -> None:
        if count > MAX_HELD_VALUES:
            detail = f"The limit is {MAX_HELD_VALUES:,} values. Send fewer at a time."
            raise Problem(Cause.BODY_TOO_LARGE, detail)
        if self._owner.values + count > MAX_HELD_VALUES:
            raise _busy(f"Their bodies hold {MAX_HELD_VALUES:,} values")
        self.values += count
        self._owner.values += count

    def _take(self, size: int) -> None:
        owner = self._owner
        self.size += size
        owner.body_bytes += size
        self._require_small(self.size)
        if size and owner.body_bytes > MAX_HELD_BYTES:
            raise _busy(f"Their bodies take {MAX_HELD_BYTES // 2**20} MiB")

    def _require_small(self, size: int) -> None:
        if size > (limit := self._owner.limits.body_bytes):
            detail = f"The limit is {limit:,} bytes. Send less, or raise `limits.bodyBytes`."
            raise Problem(Cause.BODY_TOO_LARGE, detail)


def _busy(why: str) -> Problem:
    return Problem(Cause.BUSY, f"{why}. This one was not sent. Send it again later.")
