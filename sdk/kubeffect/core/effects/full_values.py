"""Arguments with all that plain data leaves out: declared fields, classes and repeated keys.

What this adds is digested, so it is a stored format. docs/reference/protocol.md specifies it.
"""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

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
    all_values,
    attributes_of,
    canonical,
    is_leaf,
    members_of,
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

CLASS = "$class"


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

    def __init__(
        self,
        *,
        takes_secrets: bool = False,
        without: FieldNames = frozenset(),
        takes_attributes: bool = True,
    ) -> None:
        super().__init__(takes_secrets=takes_secrets, without=without)
        self.takes_attributes = takes_attributes
        self.found_attributes = False
        self._attributes = Walk()

    def convert(self, value: Any, depth: int, ignored: Tree, declaration: Declaration) -> Any:
        kind: type = type(value)
        if isinstance(value, SEQUENCES + SETS):
            data = self.items(value, depth, ignored, declaration)
        elif isinstance(value, Mapping):
            data, _ = self.members(kind, all_values(value), depth, ignored, {}, declaration)
        elif (fields := members_of(value)) is not None:
            record = Fields(fields_of(kind), kind, declaration)
            record |= self.members(kind, fields, depth, ignored, record.declared)[0]
            if declaration.counts_class(kind):
                record[CLASS] = kind.__name__
            record |= self._added_by_subclass(value, fields.keys() | ignored)
            return record
        elif is_leaf(value) or isinstance(value, Enum):
            data = Walk(takes_secrets=self.takes_secrets).visit(value, depth)
        else:
            return self._other(value, depth, ignored, declaration)
        if kind is dict or kind is list or is_standard(kind):
            return data
        members = data if isinstance(value, dict) else ()  # Some show them as attributes too.
        if added := self._added_by_subclass(value, {*members, *ignored}):
            data = added | {"$value": data}
        is_named_tuple = isinstance(value, tuple) and hasattr(kind, "_fields")
        if declaration.counts_class(kind) if is_named_tuple else declaration.is_union:
            return {CLASS: kind.__name__, "$value": data}
        return data

    def _added_by_subclass(self, value: object, left_out: Container[str]) -> Json:
        """Such as the currency on a `Decimal`, but not the document that a text is in."""
        kind = type(value)
        inherits_fields = is_dataclass(kind) and "__dataclass_fields__" not in vars(kind)
        is_subclass = inherits_fields or issubclass(kind, (*LEAVES, *SEQUENCES, *SETS, dict))
        if not (self.takes_attributes and is_subclass) or isinstance(value, Enum):
            return {}
        attributes = {}
        for name, attribute in attributes_of(value).items():
            # What a container keeps private is its own bookkeeping.
            if name not in left_out and (isinstance(value, LEAVES) or not name.startswith("_")):
                with suppress(Unusable):
                    attributes[name] = self._attributes.visit(attribute)
        self._attributes.require_few_repeats()
        self.found_attributes |= bool(attributes)
        return {"$attributes": attributes} if attributes else {}

    def _other(self, value: object, depth: int, ignored: Tree, declaration: Declaration) -> Any:
        other = stand_in_for(value)
        inner = FIXED if other.fixes_classes else declaration
        data = self.visit(other.data, depth, respelled(ignored, other), inner)
        if other.class_name and declaration.counts_name(other.class_name):
            return {CLASS: other.class_name, "$value": data}
        return data
