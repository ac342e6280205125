"""What tells one write from another. Its body may be a stream, which can be read only once."""

import hashlib
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from email.message import Message
from itertools import chain
from typing import Any

from kubeffect.core.effects.write_keys import Write
from kubeffect.integrations._sending import Send

# A stream is known by its length and its beginning, which is held in memory.
STREAM_PREFIX_BYTES = 16 * 2**20
# So that a multipart boundary which the prefix would cut is still recognised.
_READ_AHEAD = STREAM_PREFIX_BYTES + 256


def read_ahead(
    send: Send, source: Any, stream: Iterable[bytes]
) -> tuple[bytes, Iterator[bytes] | None]:
    """Its beginning, and what to send in its place if it cannot be rewound.

    `source` is the caller's own object, which it may pass again after a failure to connect.
    """
    position = source.tell() if hasattr(source, "seekable") and source.seekable() else None
    chunks, head, length = iter(send.unsent(source) or stream), [], 0
    for chunk in chunks:
        head.append(bytes(chunk))
        if (length := length + len(head[-1])) >= _READ_AHEAD:
            break
    if position is not None:
        source.seek(position)
        return b"".join(head), None
    send.keep_until_sent(source, whole := chain(head, chunks))
    return b"".join(head), whole


async def aread_ahead(
    send: Send, source: object, stream: AsyncIterable[bytes]
) -> tuple[bytes, AsyncIterator[bytes]]:
    chunks, head, length = aiter(send.unsent(source) or stream), [], 0
    async for chunk in chunks:
        head.append(bytes(chunk))
        if (length := length + len(head[-1])) >= _READ_AHEAD:
            break

    async def whole() -> AsyncIterator[bytes]:
        for chunk in head:
            yield chunk
        async for chunk in chunks:
            yield chunk

    send.keep_until_sent(source, again := whole())
    return b"".join(head), again


def identify(method: str, url: str, headers: Any, body: bytes, *, is_stream: bool) -> Write:
    content = Message()
    kind = headers.get("Content-Type", "")
    content["Content-Type"] = kind.decode("latin-1") if isinstance(kind, bytes) else kind
    if boundary := (content.get_boundary() or "").encode(errors="replace"):
        body = body.replace(boundary, b"-" * len(boundary))  # It is random at every send.
    digest = hashlib.sha256(body[:STREAM_PREFIX_BYTES] if is_stream else body).hexdigest()
    if is_stream and len(body) > STREAM_PREFIX_BYTES:
        digest += f" of {headers.get('Content-Length')}"
    return Write(method, url, digest)
