"""A body or a query as data, so that two spellings of one request are equal.

What servers read in different ways is refused, since a rule must judge what the upstream will do.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NoReturn
from urllib.parse import parse_qsl

from python_multipart.multipart import Field, File, FormParser, parse_options_header

from kubeffect import text
from kubeffect.api.base import Json
from kubeffect.core.effects.arguments import MAX_DEPTH
from kubeffect.proxy import headers
from kubeffect.proxy.messages import Request
from kubeffect.proxy.problems import Cause, Problem

MAX_FIELDS = 10_000
_NESTED_NAME = re.compile(r"([^\[\]]+)((?:\[[^\[\]]*\])+)")
# curl calls any body a form unless it is told otherwise, and some servers read JSON regardless.
_LOOKS_LIKE_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]")


class Opaque(str):
    """The digest of a body that is not data. Being text, it fails a rule that reads a field."""


def body_of(request: Request) -> Any:
    content, types = request.body, headers.values(request.headers, "content-type")
    if not content:
        return {}
    if len(types) > 1:
        raise unreadable("It has two Content-Type headers. Send one.")
    media, options = parse_options_header(types[0] if types else None)
    media = media.lower()
    if headers.joined(request.headers, "content-encoding").lower() not in ("", "identity"):
        return Opaque(_digest(content))
    if media.endswith((b"/json", b"+json")):
        return _json(content)
    if media == b"multipart/form-data":
        return _nested(_parts(content, options.get(b"boundary")))
    if media == b"application/x-www-form-urlencoded" and not _LOOKS_LIKE_JSON.match(content):
        return form(_text(content))
    return Opaque(_digest(content))


def form(encoded: str) -> Json:
    try:
        pairs = parse_qsl(
            encoded, keep_blank_values=True, errors="surrogateescape", max_num_fields=MAX_FIELDS
        )
    except ValueError:
        raise _too_many_fields() from None
    return _nested(pairs)


def unreadable(detail: str) -> Problem:
    return Problem(Cause.UNREADABLE_REQUEST, detail)


def _too_many_fields() -> Problem:
    return unreadable(f"It has more than {MAX_FIELDS:,} form fields. Send less at a time.")


def _digest(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()


def _text(content: bytes) -> str:
    """A form does not say its encoding. Other bytes than UTF-8 stay distinct, and make no key."""
    return content.decode(errors="surrogateescape")


def _json(content: bytes) -> Any:
    try:
        data = json.loads(
            text.decode(content),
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
    if isinstance(data, dict) and len({name.casefold() for name in data}) < len(data):
        raise unreadable("Two fields of its body differ only in letter case. Send one.")
    return data


def _no_constant(_: str) -> NoReturn:
    raise unreadable("Its body holds NaN or an infinity, which JSON cannot.")


def _object(members: list[tuple[str, Any]]) -> Json:
    if len(data := dict(members)) < len(members):
        raise unreadable("An object in its body has one name twice. Send each name once.")
    return data


def _parts(content: bytes, boundary: bytes | None) -> list[tuple[str, Any]]:
    parts: list[tuple[str, Any]] = []
    ended: list[bool] = []

    def add(name: bytes | None, value: object) -> None:
        if len(parts) == MAX_FIELDS:
            raise _too_many_fields()
        parts.append((_text(name or b""), value))

    def on_field(field: Field) -> None:
        add(field.field_name, _text(field.value or b""))

    def on_file(file: File) -> None:
        file.file_object.seek(0)
        name, digest = _text(file.file_name or b""), _digest(file.file_object.read())
        add(file.field_name, {"filename": name, "digest": digest})

    try:
        parser = FormParser(
            "multipart/form-data",
            on_field,
            on_file,
            lambda: ended.append(True),
            boundary,
            config={
                "MAX_MEMORY_FILE_SIZE": len(content),
                "MAX_FIELDS": MAX_FIELDS,
                "UPLOAD_ERROR_ON_BAD_CTE": True,
            },
        )
        parser.write(content)
    except ValueError:
        ended.clear()
    if not ended:
        raise unreadable(
            f"Its body is not a whole multipart form of at most {MAX_FIELDS:,} fields. Check the "
            "boundary in its Content-Type."
        )
    return parts


def _nested(pairs: Iterable[tuple[str, Any]]) -> Json:
    """`a[b]=1` is `{a: {b: 1}}`. A repeated name, or one with `[]`, is a list in its order."""
    grouped: dict[tuple[str, ...], list[Any]] = {}
    lists = set()
    for name, value in pairs:
        nested = _NESTED_NAME.fullmatch(name)
        steps = (nested[1], *nested[2][1:-1].split("][")) if nested else (name,)
        if len(steps) >= MAX_DEPTH:
            raise unreadable(f"A form field nests more than {MAX_DEPTH} deep.")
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
    return data
