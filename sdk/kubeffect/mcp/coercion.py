"""Arguments in the types that the tool declares. Models send `"2"` for 2, and a list as text.

Most servers convert these. The gateway does it first and sends the result, so that rules and
approvers see the very values that the tool gets.
"""

from contextlib import suppress
from typing import Any

from pydantic import FiniteFloat, TypeAdapter
from pydantic_core import from_json

from kubeffect.api.base import Json
from kubeffect.core.effects.arguments import MAX_DEPTH
from kubeffect.errors import InvalidCall
from kubeffect.mcp import surrogates
from kubeffect.mcp.schemas import Schema, type_of, violation

_INTEGER = TypeAdapter(int)
# An integer is tried first, since a float would round a long one.
_SCALARS: list[tuple[str, TypeAdapter[Any]]] = [
    ("integer", _INTEGER),
    ("number", _INTEGER),
    ("number", TypeAdapter(FiniteFloat)),
    ("boolean", TypeAdapter(bool)),
]
_CONTAINERS = {"array", "object"}


def coerce(arguments: Json, input_schema: object) -> Json:
    """Raises if they still do not fit. The server's own error would be a doubt."""
    schema = Schema(input_schema).narrowed_by(arguments)
    coerced = {name: _coerce(value, schema.member(name), 1) for name, value in arguments.items()}
    if (why := violation(input_schema, coerced)) is None:
        return coerced
    if violation(input_schema, arguments) is None:
        return arguments
    raise InvalidCall(f"The arguments do not fit the tool. {why}", reason="InvalidArgument")


def _coerce(value: Any, schema: Schema, depth: int) -> Any:
    if depth > MAX_DEPTH or not schema.parts:
        return value
    # Python's SDK parses an argument that may be a list or an object even if it may also be text.
    if isinstance(value, str) and (
        not schema.takes(value) or (depth == 1 and schema.types & _CONTAINERS)
    ):
        value = _parsed(value, schema.types & {*_CONTAINERS, "null"})
    if isinstance(value, dict):
        schema = schema.narrowed_by(value)
        return {name: _coerce(item, schema.member(name), depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_coerce(item, schema.item(index), depth + 1) for index, item in enumerate(value)]
    if value is not None and not schema.takes(value):
        for name, adapter in _SCALARS:
            if name in schema.types:
                with suppress(ValueError):
                    return adapter.validate_python(value)
    return value


def _parsed(text: str, wanted: set[str]) -> Any:
    """The value of JSON text, if it has one of the wanted types."""
    if wanted:
        with suppress(ValueError):
            parsed = from_json(surrogates.repaired(text.encode()), allow_inf_nan=False)
            if type_of(parsed) in wanted:
                return parsed
    return text
