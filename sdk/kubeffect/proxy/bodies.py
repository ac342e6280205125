"""A body or a query as data, so that two spellings of one request are equal.

A rule must judge what the upstream will do. So what servers read in different ways is refused, or
is kept from rules: as `Opaque` if it is the whole body, and by `rivals` if it is one field.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NoReturn
from urllib.parse import parse_qsl, unquote_to_bytes

from kubeffect import text
from kubeffect.api.base import Json
from kubeffect.core.effects.arguments import MAX_DEPTH
from kubeffect.core.effects.secrets import Secret
from kubeffect.proxy import headers, multipart, rivals
from kubeffect.proxy.content_types import ContentType
from kubeffect.proxy.messages import Request
from kubeffect.proxy.problems import Cause, Problem

MAX_FIELDS = 10_000
_FORM = "application/x-www-form-urlencoded"
# Some servers know a form by how its type begins.
_JSON = re.compile(rf"(?!{_FORM})(?:application|text)/(?:[-\w.]+\+)?json")
_FIELD_NAME = re.compile(r"([^\[\]]*)((?:\[[^\[\]]*\])*)")
# Spring and ASP.NET write `a[0][b]` as `a[0].b`.
_DOTTED_STEP = re.compile(r"\]\.([^\[\]]+)")
_SECOND_FIELD = re.compile(";[^&;=]*=")
_WIDE_ESCAPE = re.compile("%[uU][0-9A-Fa-f]{4}")
# curl calls any body a form unless it is told otherwise, and some servers read JSON regardless.
_NO_FORM = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{</]")


class Opaque(str):
    """The digest of a body that is not data. Being text, it fails a rule that reads a field."""


def body_of(request: Request) -> Any:
    content, types = request.body, headers.values(request.headers, "content-type")
    if not content:
        return {}
    if len(types) > 1:
        raise unreadable("It has two Content-Type headers. Send one.")
    try:
        kind = ContentType.parse("".join(types))
    except ValueError:
        raise unreadable("Its Content-Type is unclear. Give one type, each option once.") from None
    is_form = kind.media == _FORM and b"\0" not in content and not _NO_FORM.match(content)
    if not (coding := headers.content_coding(request.headers)):
        if kind.media == "multipart/form-data" and kind.extends_ascii:
            return _nested(_parts(content, kind))
        if _JSON.fullmatch(kind.media) and (codec := kind.codec(content)):
            return _json(content, codec)
        if is_form and (codec := kind.codec(unquote_to_bytes(content))):
            return form(_text(content, codec), codec)
    return Opaque(_digest(f"{kind.media}\n{kind.charset}\n{coding}\n".encode() + content))


def estimated_values(request: Request) -> int:
    """What `body_of` would hold in memory, by the marks that may begin a value."""
    content, kind = request.body, headers.joined(request.headers, "content-type").lower()
    if kind.startswith((_FORM, "multipart/form-data")):
        return min(sum(map(content.count, (b"&", b"[", b"%5B", b"%5b"))), MAX_FIELDS * MAX_DEPTH)
    return sum(map(content.count, (b",", b"[", b"{"))) if "json" in kind else 0


def form(encoded: str, codec: str = "utf-8") -> Json:
    """Or a query. A `%` that begins no escape is itself, as `curl -d` sends it."""
    if _WIDE_ESCAPE.search(encoded):
        raise unreadable("It holds a `%u`, which only some servers decode. Write that `%` as %25.")
    data = _nested(_pairs(encoded, codec))
    if _SECOND_FIELD.search(encoded):  # Older servers split at a `;` too.
        data = rivals.in_readings(data, _nested(_pairs(encoded.replace(";", "&"), codec)))
    return data


def unreadable(detail: str) -> Problem:
    return Problem(Cause.UNREADABLE_REQUEST, detail)


def _digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def _text(content: bytes, codec: str = "utf-8") -> str:
    """A form need not say its encoding. Other bytes than UTF-8 stay distinct, and make no key."""
    return content.decode(codec, "surrogateescape")


def _pairs(encoded: str, codec: str) -> list[tuple[str, str]]:
    try:
        return parse_qsl(
            encoded,
            keep_blank_values=True,
            encoding=codec,
            errors="surrogateescape",
            max_num_fields=MAX_FIELDS,
        )
    except ValueError:
        raise unreadable(f"It has more than {MAX_FIELDS:,} form fields. Send fewer.") from None


def _json(content: bytes, codec: str) -> Any:
    try:
        return json.loads(
            text.decode(content) if codec == "utf-8" else _text(content, codec),
            parse_float=Decimal,
            parse_constant=_no_constant,
            object_pairs_hook=_object,
        )
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise unreadable(f"Its body is not JSON, at {place}. Correct it or its type.") from None
    except text.NotText:
        raise unreadable("Its body is not UTF-8, which JSON must be.") from None
    except (ValueError, ArithmeticError):
        raise unreadable("Its body holds a number of no usable size. Send it as text.") from None
    except RecursionError:
        raise unreadable(f"Its body nests more than {MAX_DEPTH} deep.") from None


def _no_constant(_: str) -> NoReturn:
    raise unreadable("Its body holds NaN or an infinity, which JSON cannot.")


def _object(members: list[tuple[str, Any]]) -> Json:
    if len(data := dict(members)) < len(members):
        raise unreadable("An object in its body has one name twice. Send each name once.")
    return rivals.in_object(data)


def _parts(content: bytes, kind: ContentType) -> list[tuple[str, Any]]:
    def value_of(part: multipart.Part) -> object:
        if part.filename is not None:
            name, digest = _text(part.filename), _digest(part.content)
            return {"filename": name, "type": part.kind.media, "digest": digest}
        codec = (part.kind if part.kind.charset else kind).codec(part.content)
        return _text(part.content, codec) if codec else Secret(_text(part.content))

    try:
        parts = multipart.parts(content, kind.boundary.encode("latin-1"), MAX_FIELDS)
    except multipart.Unclear as error:
        raise unreadable(f"Its multipart form {error}.") from None
    return [(_text(part.name), value_of(part)) for part in parts]


def _nested(pairs: Iterable[tuple[str, Any]]) -> Json:
    """`a[b]=1` is `{a: {b: 1}}`. A repeated name, or one with `[]`, is a list in its order."""
    grouped: dict[tuple[str, ...], list[Any]] = {}
    lists = set()
    for name, value in pairs:
        steps = _steps(name)
        if "" in steps[1:]:
            end = steps.index("", 1)
            for step in reversed(steps[end + 1 :]):
                value = {step: value}
            lists.add(steps := steps[:end])
        grouped.setdefault(steps, []).append(value)
    data: Json = {}
    for steps, values in grouped.items():
        if any(steps[:end] in grouped for end in range(1, len(steps))):
            raise unreadable("A form field has both a value and fields of its own. Send one.")
        holder = data
        for step in steps[:-1]:
            holder = holder.setdefault(step, {})
        holder[steps[-1]] = values if len(values) > 1 or steps in lists else values[0]
    return rivals.in_form(data)


def _steps(name: str) -> tuple[str, ...]:
    parts = _FIELD_NAME.fullmatch(_DOTTED_STEP.sub(r"][\1]", name))
    # Some servers read `[amount]` and `amount]` as `amount`.
    if parts is None or (parts[2] and not parts[1]):
        raise unreadable("A field's name has stray brackets. Write it like a[b][c].")
    steps = (parts[1], *parts[2][1:-1].split("][")) if parts[2] else (name,)
    if len(steps) >= MAX_DEPTH:
        raise unreadable(f"A form field nests more than {MAX_DEPTH} deep.")
    return steps
