"""Whether a result may be written, and whether its replay is the same."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from numbers import Number
from typing import Any

from kubeffect.api.effect import MAX_RESULT_BYTES
from kubeffect.core.effects.arguments import LEAVES
from kubeffect.core.effects.members import attributes_of, field_values
from kubeffect.core.effects.secrets import passwords_of_url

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


def secret(kind: type) -> Unstorable:
    return Unstorable(f"its {kind.__name__} is a secret", "Leave that out.")


def unequal(kind: type) -> Unstorable:
    return Unstorable(f"its {kind.__name__} would not replay as an equal value")


def require_writable(result: object) -> None:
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
        elif passwords_of_url(value):
            raise secret(type(value))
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
    if isinstance(value, Fraction):
        return value.as_integer_ratio()
    return (field_values(value) or {}).values()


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
        return among(held, attributes_of(again)) if (held := attributes_of(first)) else here
    if first != again:
        return among(field_values(first) or {}, field_values(again) or {}) or here
    if is_native(kind):
        return None
    # Its own methods may have dropped what its `==` does not look at, as a row's looks at its id.
    held = attributes_of(first)
    if not isinstance(first, LEAVES):  # An SDK's object keeps its client in private.
        held = {name: it for name, it in held.items() if not name.startswith("_")}
    return among(held, {name: getattr(again, name, None) for name in held})
