"""What can become of one request, on its way to the provider or to the API server."""

import asyncio
from collections import deque
from enum import StrEnum


class Mishap(StrEnum):
    REQUEST_DROPPED = "request-dropped"
    REQUEST_DELAYED = "request-delayed"
    REPLY_DROPPED = "reply-dropped"
    REPLY_DELAYED = "reply-delayed"
    THROTTLED = "429"
    ERROR_BEFORE = "5xx-before-acting"
    ERROR_AFTER = "5xx-after-acting"


class Mishaps:
    """Those that wait for a request to happen to."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Mishap, asyncio.Event]] = deque()

    def arm(self, mishap: Mishap) -> asyncio.Event:
        """The event is set once it has met a request."""
        self._waiting.append((mishap, met := asyncio.Event()))
        return met

    def take(self) -> Mishap | None:
        if not self._waiting:
            return None
        mishap, met = self._waiting.popleft()
        met.set()
        return mishap


def http_reply(status: int, body: bytes = b"{}", retry_after: int = 0) -> bytes:
    head = f"HTTP/1.1 {status} -\r\nContent-Type: application/json\r\nConnection: close\r\n"
    if retry_after:
        head += f"Retry-After: {retry_after}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
