"""A request as it goes to the upstream, and a reply as it goes to the caller."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from kubeffect.proxy.headers import Headers


@dataclass(frozen=True, repr=False)
class Request:
    method: str
    path: str
    query: str
    headers: Headers
    """Only those that are forwarded, so that nothing is judged by one that the upstream lacks."""
    body: bytes
    context: str = ""
    """The header `Kubeffect-Context`."""


async def _nothing_to_close() -> None:
    pass


@dataclass(repr=False)
class Reply:
    status: int
    headers: Headers
    body: bytes = b""
    result: str = "answered"
    """How it came about, for the metrics."""
    rest: AsyncIterator[bytes] | None = None
    """What follows `body`, if the upstream is still sending."""
    close: Callable[[], Awaitable[None]] = field(default=_nothing_to_close)
