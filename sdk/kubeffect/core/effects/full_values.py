"""Arguments with all that plain data leaves out: declared fields, classes and repeated keys.

What this adds is digested, so it is a stored format. docs/reference/protocol.md specifies it.
"""

from collections import UserDict
from collections.abc import Container, Mapping
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel

from kubeffect.api.base import Json
from kubeffect.core.effects.arguments import (
    LEAVES,
    NO_PATHS,
    SEQUENCES,
    SETS,
    FieldNames,
    Tree,
    Unusable,
    Walk,
    canonical,
    is_leaf,
    respelled,
    stand_in_for,
)
from kubeffect.core.effects.declarations import (
    FIXED,
    NO_DEFAULT,
    UNDECLARED,
    Declaration,
    fields_of,
    is_standard,
)
from kubeffect.core.effects.members import (
    all_values,
    attributes_of,
    field_values,
    takes_more_than_fields,
)

CLASS = "$class"
_NUMBERS = (int, float, Decimal)
_CONTAINERS = (*SEQUENCES, *SETS, dict, UserDict)


class Fields(dict[str, Any]):
    """The full values of a call's arguments, or of a model's or a dataclass's fields."""

    def __init__(
        self,
        declared: Mapping[str, Declaration],
        kind: type = object,
        place: Declaration = UNDECLARED,
    ) -> None:
        """`kind` is the model's class, and `place` the parameter or field that holds it."""
        self.declared = declared
        self.kind = kind
        self.place = place

    def is_at_default(self, name: str) -> bool:
        declaration = self.declared.get(name, UNDECLARED)
        try:
            default = declaration.default_value()
            return default is not NO_DEFAULT and (
                canonical(FullWalk().visit(default, 0, NO_PATHS, declaration))
                == canonical(self[name])
            )
        except Exception:  # It has no stable form, or its class takes arguments.
            return False


class FullWalk(Walk):
    """For values that `plain` accepts. A copy shares nothing with them that can be altered."""

    def __init__(self, *, without: FieldNames = frozenset()) -> None:
        super().__init__(without=without)
        self._attributes = Walk()

    def convert(self, value: Any, depth: int, ignored: Tree, declaration: Declaration) -> Any:
        kind: type = type(value)
        if isinstance(value, SEQUENCES + SETS):
            data = self.items(value, depth, ignored, declaration)
        elif isinstance(value, Mapping):
            data, _ = self.members(kind, all_values(value), depth, ignored, {}, declaration)
        elif (fields := field_values(value)) is not None:
            record = Fields(fields_of(kind), kind, declaration)
            record |= self.members(kind, fields, depth, ignored, record.declared)[0]
            if declaration.counts_class(kind):
                record[CLASS] = kind.__name__
            if takes_more_than_fields(kind):
                record |= self._attributes_of(value, fields.keys() | ignored)
            return record
        elif is_leaf(value) or isinstance(value, Enum):
            data = Walk(takes_secrets=self.takes_secrets).visit(value, depth)
        else:
            return self._other(value, depth, ignored, declaration)
        if kind is dict or kind is list or is_standard(kind):
            return data
        if issubclass(kind, LEAVES + _CONTAINERS) and not isinstance(value, Enum):
            # Some show their members as attributes too, and a `UserDict` holds them in `data`.
            members = ["data"] if isinstance(value, UserDict) else []
            members += data if isinstance(value, Mapping) else ()
            if added := self._attributes_of(value, {*members, *ignored}):
                data = added | {"$value": data}
        if declaration.counts_class(kind) if _class_has_meaning(value) else declaration.is_union:
            return {CLASS: kind.__name__, "$value": data}
        return data

    def _attributes_of(self, value: object, left_out: Container[str]) -> Json:
        """Such as the currency on a `Decimal`, but not the document that a text is in."""
        held = value.__pydantic_private__ if isinstance(value, BaseModel) else attributes_of(value)
        # What a container keeps private is its own bookkeeping.
        skips_private = isinstance(value, _CONTAINERS)
        attributes = {}
        for name, attribute in (held or {}).items():
            if name in left_out or (skips_private and name.startswith("_")):
                continue
            try:
                attributes[name] = self._attributes.visit(attribute)
            except Unusable as error:
                if isinstance(value, _NUMBERS):  # Whatever a number carries may be its unit.
                    raise Unusable(f"in the attribute {name!r} of a number, {error}") from None
        self._attributes.require_few_repeats()
        return {"$attributes": attributes} if attributes else {}

    def _other(self, value: object, depth: int, ignored: Tree, declaration: Declaration) -> Any:
        other = stand_in_for(value)
        inner = FIXED if other.fixes_classes else declaration
        data = self.visit(other.data, depth, respelled(ignored, other), inner)
        if other.class_name and declaration.counts_name(other.class_name):
            return {CLASS: other.class_name, "$value": data}
        return data


def _class_has_meaning(value: object) -> bool:
    """A named tuple's class does, and so does that of a number such as `Euros(5)`."""
    if isinstance(value, _NUMBERS) and not isinstance(value, Enum):
        # A library's `Int64` or `float64` only spells a number, and has no room for more.
        return isinstance(value, Decimal) or hasattr(value, "__dict__")
    return isinstance(value, tuple) and hasattr(value, "_fields")
