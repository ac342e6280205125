"""The defaults in a tool's schema. A call that spells one out is the call that leaves it out."""

from collections.abc import Callable
from typing import Any

from kubeffect.api.base import Json
from kubeffect.core.effects.arguments import MAX_DEPTH, canonical
from kubeffect.core.effects.declarations import UNDECLARED, Declaration
from kubeffect.core.effects.full_values import Fields
from kubeffect.mcp.config import folded
from kubeffect.mcp.normalization import normalize
from kubeffect.mcp.schemas import Schema


def filled(arguments: Json, schema: Schema, *, nulls: bool = True) -> Json:
    """With each default that was left out. `nulls` says whether that includes a null."""

    def fill(members: Json, place: Schema) -> Json:
        # Some JSON decoders ignore letter case, and would take `Amount` for `amount`.
        twins = {folded(name) for name in members if name not in place.properties}
        return members | {
            name: _default(place, name, nulls=nulls)
            for name, default in place.defaults.items()
            if name not in members and folded(name) not in twins and (nulls or default is not None)
        }

    result: Json = _each_object(arguments, schema, fill, 0)
    return result


def stripped(arguments: Json, schema: Schema) -> Json:
    """Without each default that was spelled out."""

    def strip(members: Json, place: Schema) -> Json:
        return {
            name: value
            for name, value in members.items()
            if name not in place.defaults or canonical(value) != canonical(place.defaults[name])
        }

    result: Json = _each_object(arguments, schema, strip, 0)
    return result


def declared(values: Json, schema: Schema) -> Fields:
    """As the library holds a model, so that a later release of the tool may gain a default."""
    fields = Fields(
        {
            name: Declaration(default=normalize(_default(schema, name), schema.member(name)))
            if name in schema.defaults
            else UNDECLARED
            for name in schema.properties
            if "." not in name  # It would read as a path.
        }
    )
    for name, value in values.items():
        inner = schema.member(name).narrowed_by(value) if isinstance(value, dict) else None
        fields[name] = declared(value, inner) if inner and inner.properties else value
    return fields


def _default(schema: Schema, name: str, *, nulls: bool = True) -> Any:
    """With the defaults of its own members. It goes no deeper: a schema may contain itself."""
    default = schema.defaults[name]
    if not isinstance(default, dict):
        return default
    inner = schema.member(name).narrowed_by(default).defaults
    return {member: v for member, v in inner.items() if nulls or v is not None} | default


def _each_object(
    value: Any, schema: Schema, change: Callable[[Json, Schema], Json], depth: int
) -> Any:
    if depth > MAX_DEPTH or not schema.parts:
        return value
    if isinstance(value, list):
        return [_each_object(v, schema.item(i), change, depth + 1) for i, v in enumerate(value)]
    if isinstance(value, dict):
        schema = schema.narrowed_by(value)
        inner = {n: _each_object(v, schema.member(n), change, depth + 1) for n, v in value.items()}
        return change(inner, schema)
    return value
