"""What tells one write's body from another's, without using up a stream."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from email.message import Message
from typing import Any


def body_digest(
    headers: Mapping[str, Any], chunks: Iterable[bytes | str], sources: Collection[Any]
) -> str | None:
    """`chunks` reads from `sources`. `None`, with nothing read, unless each can be rewound."""
    files = [source for source in sources if not isinstance(source, bytes | str)]
    if not all(hasattr(file, "seekable") and file.seekable() for file in files):
        return None
    positions = [file.tell() for file in files]
    boundary, digest = _boundary(headers), hashlib.sha256()
    for chunk in chunks:
        data = chunk.encode() if isinstance(chunk, str) else bytes(chunk)
        digest.update(data.replace(boundary, b"") if boundary else data)
    for file, position in zip(files, positions, strict=True):
        file.seek(position)
    return digest.hexdigest()


def _boundary(headers: Mapping[str, Any]) -> bytes:
    """Of a multipart body. It is random at every send."""
    content, kind = Message(), headers.get("Content-Type", "")
    content["Content-Type"] = kind.decode("latin-1") if isinstance(kind, bytes) else kind
    return (content.get_boundary() or "").encode(errors="replace")
