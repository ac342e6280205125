"""What a parameter or a field declares: its default, and whether its value's class counts."""

import dataclasses
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, Union, get_args, get_origin
from uuid import UUID

from pydantic import BaseModel

NO_DEFAULT: Any = Parameter.empty

_INDIVISIBLE = (NoneType, str, bytes, int, float, Decimal, UUID, date, time, timedelta, Enum)
_OR_NONE = re.compile(r"\|\s*None\b|\bNone\s*\|")
_UNION = re.compile(r"\||\bUnion\b")


@dataclass(frozen=True, repr=False)
class Declaration:
    annotation: object = Parameter.empty
    default: object = NO_DEFAULT
    factory: object = None
    is_fixed: bool = False

    def default_value(self) -> object:
        # A function may count, or read a clock, so only a class is called.
        return self.factory() if isinstance(self.factory, type) else self.default

    @property
    def is_union(self) -> bool:
        """`Order | None` is none: it leaves no choice of class."""
        return self._reading[0]

    def counts_class(self, kind: type) -> bool:
        """It does unless the annotation leaves no choice, so such a class may be renamed."""
        return self.counts_name(kind.__name__)

    def counts_name(self, class_name: str) -> bool:
        is_union, names = self._reading
        return not self.is_fixed and (is_union or class_name not in names)

    @cached_property
    def _reading(self) -> tuple[bool, frozenset[str]]:
        return _read(self.annotation)


UNDECLARED = Declaration()
FIXED = Declaration(is_fixed=True)
"""A place whose class follows from that of what holds it."""


def _read(annotation: object) -> tuple[bool, frozenset[str]]:
    """Whether it holds a union, and the classes that it names.

    Text is read and never evaluated, since its names may exist for type checkers alone.
    """
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        is_union = bool(_UNION.search(_OR_NONE.sub("", annotation)))
        return is_union, frozenset(re.findall(r"\w+", annotation))
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated or origin is Literal:
        return _read(members[0] if origin is Annotated else None)
    named = origin or annotation
    names = frozenset([named.__name__] if isinstance(named, type) else [])
    is_union = origin in (Union, UnionType) and len(members) - (NoneType in members) > 1
    for has_union, more in map(_read, members):
        is_union, names = is_union or has_union, names | more
    return is_union, names


@lru_cache(maxsize=1024)
def fields_of(kind: type) -> Mapping[str, Declaration]:
    """Those of a model, a dataclass or an attrs class. Any other class has none."""
    return _fields_now(kind)


def _fields_now(kind: type) -> Mapping[str, Declaration]:
    if issubclass(kind, BaseModel):
        return {
            name: Declaration(
                field.annotation,
                NO_DEFAULT if field.is_required() or field.default_factory else field.default,
                field.default_factory,
            )
            for name, field in kind.model_fields.items()
        }
    if not dataclasses.is_dataclass(kind):
        return {field.name: _of_attrs(field) for field in getattr(kind, "__attrs_attrs__", ())}
    return {
        field.name: Declaration(
            field.type,
            NO_DEFAULT if field.default is dataclasses.MISSING else field.default,
            field.default_factory,
        )
        for field in dataclasses.fields(kind)
    }


def _of_attrs(field: Any) -> Declaration:
    # attrs has objects of its own for a factory, and for no default.
    is_marker = type(field.default).__module__.partition(".")[0] == "attr"
    return Declaration(
        field.type or Parameter.empty,
        NO_DEFAULT if is_marker else field.default,
        getattr(field.default, "factory", None) if is_marker else None,
    )


def may_hold(annotation: object, path: Sequence[str]) -> bool:
    """False only if no value of this type has anything at the path."""
    origin, members = get_origin(annotation), get_args(annotation)
    if not path or origin is Literal:
        return not path
    if origin is Annotated:
        return may_hold(members[0], path)
    if members and origin in (Union, UnionType, list, tuple, set, frozenset, Sequence):
        return any(may_hold(member, path) for member in members if member is not ...)
    if len(members) == 2 and origin in (dict, Mapping):
        return may_hold(members[1], path[1:])
    kind = origin or annotation
    if not isinstance(kind, type) or issubclass(kind, Mapping):
        return True
    # Not `fields_of`, which would keep the annotations of a model that is not yet complete.
    if not (fields := _fields_now(kind)):
        return not issubclass(kind, _INDIVISIBLE)
    return (
        getattr(kind, "model_config", {}).get("extra") == "allow"
        or (path[0] in fields and may_hold(fields[path[0]].annotation, path[1:]))
        or any(may_hold(subclass, path) for subclass in type.__subclasses__(kind))
    )


def is_standard(kind: type) -> bool:
    """Python's own classes spell a value, as a `UUID` and a `str` do, and add no meaning."""
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names
