"""The parts of a multipart form, if every server would find the same ones."""

import re
from dataclasses import dataclass, field

from python_multipart.multipart import MultipartParser, parse_options_header

from kubeffect.proxy.content_types import ContentType

# Some servers search the whole header for these, even inside another option's value.
_NAME = re.compile(rb"(?<!file)name[\s*\d]*=", re.IGNORECASE)
_FILENAME = re.compile(rb"filename[\s*\d]*=", re.IGNORECASE)
# .NET quotes no plain name. Servers differ on escapes, and on where any other bare name ends.
_PLAIN_NAME = re.compile(rb'; *name=(?:"[^"\\;]*"|[-\w.]+) *(?:;|$)')
_NOT_WHOLE = "is not whole. Check the boundary in its Content-Type"


class Unclear(ValueError):
    """The text says why, and quotes nothing of the form."""


@dataclass(frozen=True, repr=False)
class Part:
    name: bytes
    filename: bytes | None
    kind: ContentType
    content: bytes


@dataclass(repr=False)
class _RawPart:
    headers: list[tuple[bytearray, bytearray]] = field(default_factory=list)
    content: bytearray = field(default_factory=bytearray)


def parts(content: bytes, boundary: bytes, limit: int) -> list[Part]:
    if not boundary:
        raise Unclear(_NOT_WHOLE)
    mark = b"--" + boundary
    if (count := content.count(mark) - 1) > limit:
        raise Unclear(f"has more than {limit:,} fields. Send fewer")
    found = _split(content, boundary)
    # Some servers see a boundary after a bare line feed, or read on after the last one.
    if len(found) != count:
        raise Unclear("holds its boundary inside a part, or after its end. Choose another")
    # Django finds a field there too.
    outside = content.partition(mark)[0] + content.rpartition(mark)[2]
    if b"content-disposition" in outside.lower():
        raise Unclear("has a part before its first boundary, or after its last. Remove that")
    return [_checked(part) for part in found]


def _split(content: bytes, boundary: bytes) -> list[_RawPart]:
    found: list[_RawPart] = []
    ended: list[bool] = []
    try:
        MultipartParser(
            boundary,
            {
                "on_part_begin": lambda: found.append(_RawPart()),
                "on_header_begin": lambda: found[-1].headers.append((bytearray(), bytearray())),
                "on_header_field": lambda it, i, j: found[-1].headers[-1][0].extend(it[i:j]),
                "on_header_value": lambda it, i, j: found[-1].headers[-1][1].extend(it[i:j]),
                "on_part_data": lambda it, i, j: found[-1].content.extend(it[i:j]),
                "on_end": lambda: ended.append(True),
            },
        ).write(content)
    except ValueError:
        raise Unclear(_NOT_WHOLE) from None
    if not ended:
        raise Unclear(_NOT_WHOLE)
    return found


def _checked(part: _RawPart) -> Part:
    headers = {bytes(name.lower()): bytes(value.strip()) for name, value in part.headers}
    disposition = headers.get(b"content-disposition", b"")
    use, options = parse_options_header(disposition)
    name = options.get(b"name")
    if (
        name is None
        or use.strip() != b"form-data"
        or not _PLAIN_NAME.search(disposition)
        or len(_NAME.findall(disposition)) != 1
        or len(headers) < len(part.headers)
        or any(b"\n" in value for value in headers.values())
    ):
        raise Unclear('has a part with unclear headers. Name each once, as form-data; name="a"')
    encoding = headers.get(b"content-transfer-encoding", b"binary").lower()
    if encoding not in (b"binary", b"8bit", b"7bit"):
        raise Unclear("has an encoded part, which only some servers decode. Send its plain bytes")
    try:
        kind = ContentType.parse(headers.get(b"content-type", b"").decode("latin-1"))
    except ValueError:
        raise Unclear("has a part whose Content-Type is unclear. Give one type") from None
    filename = options.get(b"filename", b"") if _FILENAME.search(disposition) else None
    return Part(name, filename, kind, bytes(part.content))
