"""One spelling for each id and time in a call's arguments: the one that the library gives it."""

import re
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any
from uuid import UUID

from pydantic import TypeAdapter

from kubeffect.core.effects.arguments import MAX_DEPTH, as_text
from kubeffect.mcp.schemas import Schema

_UUID = TypeAdapter(UUID)
_DAY = r"\d{4}-\d\d-\d\d"
# Each with how its text begins, since pydantic would also take any number for a time.
_FORMATS: dict[str, tuple[str, TypeAdapter[Any]]] = {
    **{f"uuid{version}": ("", _UUID) for version in ("", *"1345678")},
    "date-time": (_DAY, TypeAdapter(datetime)),
    "date": (_DAY, TypeAdapter(date)),
    "time": (r"\d\d:\d\d", TypeAdapter(time)),
}
_FINER_THAN_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
_MAX_LENGTH = 64


def normalize(value: Any, schema: Schema, depth: int = 0) -> Any:
    """Text to which the schema gives no known format stays."""
    if depth > MAX_DEPTH or not schema.parts:
        return value
    if isinstance(value, str):
        spellings = (_normal_form(value, str(part.get("format"))) for part in schema.parts)
        return next(filter(None, spellings), value)
    if isinstance(value, dict):
        return {name: normalize(v, schema.member(name), depth + 1) for name, v in value.items()}
    if isinstance(value, list):
        return [normalize(v, schema.item(index), depth + 1) for index, v in enumerate(value)]
    return value


def may_need_normalizing(value: object) -> bool:
    """Under some schema. A bare date is taken for a date, and not for its midnight."""
    if isinstance(value, dict | list):
        return any(map(may_need_normalizing, value.values() if isinstance(value, dict) else value))
    if not isinstance(value, str) or _normal_form(value, "date") == value:
        return False
    return any(_normal_form(value, name) not in (None, value) for name in _FORMATS)


def _normal_form(text: str, format_: str) -> str | None:
    if format_ not in _FORMATS or len(text) > _MAX_LENGTH or _FINER_THAN_MICROSECONDS.search(text):
        return None
    start, adapter = _FORMATS[format_]
    with suppress(ValueError, OverflowError):
        if re.match(start, text):
            return as_text(adapter.validate_python(text))
    return None
