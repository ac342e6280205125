"""Whether a result is small enough to be written, and whether its replay is the same."""

import dataclasses
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from numbers import Number
from typing import Any

from pydantic import BaseModel

from kubeffect.api.effect import MAX_RESULT_BYTES

MAX_DEPTH = 100
# More than the limit itself, since a type may leave a field out of its JSON.
_MAX_COST = 4 * MAX_RESULT_BYTES
_MAX_DIGITS = sys.int_info.default_max_str_digits
_TOO_MANY_DIGITS = 10**_MAX_DIGITS
_SCALARS = frozenset({str, int, float})
_END = object()


CONVERT = "Pass encode= and decode=."


class Unstorable(ValueError):
    """Its text is the cause. It names types, and never quotes a value."""

    def __init__(self, cause: str, advice: str = CONVERT) -> None:
        super().__init__(cause)
        self.advice = advice


def too_large() -> Unstorable:
    return Unstorable(
        f"it takes more than {MAX_RESULT_BYTES:,} bytes", "Keep less, such as its id."
    )


def require_small(result: object) -> None:
    """A value counts each time that it is held, as in JSON. The walk ends at the limit."""
    cost, ahead = 0, [iter((result,))]
    while ahead:
        if (value := next(ahead[-1], _END)) is _END:
            ahead.pop()
            continue
        if isinstance(value, str | bytes | bytearray):
            cost += len(value)
        elif isinstance(value, int) and abs(value) >= _TOO_MANY_DIGITS:
            raise Unstorable(f"it holds an integer of more than {_MAX_DIGITS:,} digits")
        elif isinstance(value, int | Decimal):
            cost += value.__sizeof__() // 128
        elif isinstance(value, Iterator):
            raise Unstorable("storing it would use up an iterator in it", "Make that a list.")
        elif value is not None:
            ahead.append(iter(_parts(value)))
        if (cost := cost + 1) > _MAX_COST:
            raise too_large()
        if len(ahead) > MAX_DEPTH + 2:
            raise Unstorable(f"it nests more than {MAX_DEPTH} deep, or contains itself")


def _parts(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return chain.from_iterable(value.items())
    if isinstance(value, Sequence | Set):
        return value
    return value.as_integer_ratio() if isinstance(value, Fraction) else _declared(value).values()


def _declared(value: Any) -> dict[str, object]:
    if isinstance(value, BaseModel):
        return dict(BaseModel.__iter__(value))
    kind = type(value)
    is_dataclass = dataclasses.is_dataclass(kind)
    fields = dataclasses.fields(value) if is_dataclass else getattr(kind, "__attrs_attrs__", ())
    return {field.name: getattr(value, field.name, None) for field in fields}


def _stored(value: object) -> dict[str, object]:
    state: Any = object.__getstate__(value) if hasattr(value, "__dict__") else _declared(value)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state or {}


def difference(
    first: Any, again: Any, is_native: Callable[[Any], bool]
) -> tuple[type, type] | None:
    """The types of the innermost part that differs, in the result and in its replay."""

    def among(ours: Mapping[Any, object], theirs: Mapping[Any, object]) -> tuple[type, type] | None:
        if ours.keys() != theirs.keys():
            return here
        return next(filter(None, (difference(ours[k], theirs[k], is_native) for k in ours)), None)

    here = kind, other = type(first), type(again)
    if first is again:
        return None
    if kind is not other:
        # An OrderedDict may come back as a dict, but no URL as text, though it may equal its text.
        is_data = isinstance(first, (other, Number, Collection)) or is_native(kind)
        return None if is_data and first == again else here
    if kind in _SCALARS:
        return None if first == again else here
    if kind is dict:
        return among(first, again)
    if kind in (list, tuple):
        return among(dict(enumerate(first)), dict(enumerate(again)))
    if not any("__eq__" in vars(base) for base in kind.__mro__[:-1]):
        return among(_stored(first), _stored(again)) if _stored(first) else here
    if first != again:
        return among(_declared(first), _declared(again)) or here
    # Its own methods may have dropped what its `==` does not look at, as a row's looks at its id.
    public = {name: it for name, it in getattr(first, "__dict__", {}).items() if name[:1] != "_"}
    if not public or is_native(kind):
        return None
    return among(public, {name: getattr(again, name, None) for name in public})
