"""A call's arguments as plain data: their digest, and the part that is recorded.

The digest is a stored format. docs/reference/protocol.md specifies it, and it never changes.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any
from uuid import UUID

from kubeffect.api.base import Json
from kubeffect.api.times import format_time
from kubeffect.core.effects.declarations import UNDECLARED, Declaration, fields_of
from kubeffect.core.effects.members import all_values, members_of
from kubeffect.core.effects.secrets import Secret, is_secret
from kubeffect.core.effects.stand_ins import MAX_ITEMS, StandIn, TooLong, stand_in

MAX_DEPTH = 32
MAX_DIGITS = 10_000
MAX_REPEATED_BYTES = 64 * 2**20
"""What shared references may add, when each is written out in full."""
MAX_STORED_BYTES = 8 * 1024
SCALARS = frozenset({type(None), bool, int, float, str, Decimal})
SEQUENCES, SETS = (list, tuple), (set, frozenset)
LEAVES = (str, int, float, Decimal, bytes, bytearray)
_OTHER_LEAVES = (UUID, date, time, type(None))
SMALL_BYTES = 512
"""A smaller value is within every limit, and is not worth remembering."""
_BYTES_PER_VALUE = 64
_TOO_MANY_DIGITS = 10**MAX_DIGITS
_MAX_EXACT_INTEGER = 2**53
_WORDS = {None: "null", True: "true", False: "false"}

Tree = dict[str, "Tree"]
"""Dotted paths, by their steps."""
NO_PATHS: Tree = {}
FieldNames = frozenset[tuple[type, str]]


class Unusable(ValueError):
    """A value has no stable form. The text names its type, never the value."""

    path: tuple[str, ...] | None = None
    """The fields that lead to it, if declared names alone do."""


class IsSecret(Unusable):
    pass


def plain(value: object) -> Any:
    """The same data in JSON's types, but that a number may be a `Decimal`."""
    return Walk().visit(value)


class Walk:
    """Copies values as plain data, at a cost that is linear in the memory that they take."""

    def __init__(self, *, takes_secrets: bool = False, without: FieldNames = frozenset()) -> None:
        self.takes_secrets = takes_secrets
        self.without = without
        self.size = 0
        """Roughly, in bytes, of all that it has copied."""
        self._repeated = 0
        self._seen: dict[tuple[int, ...], tuple[Any, int, object]] = {}

    def visit(
        self,
        value: Any,
        depth: int = 0,
        ignored: Tree = NO_PATHS,
        declaration: Declaration = UNDECLARED,
    ) -> Any:
        kind, before = type(value), self.size
        self.size += _BYTES_PER_VALUE
        if kind in SCALARS and value.__sizeof__() < SMALL_BYTES:
            return value
        place = id(value), depth, id(ignored), id(declaration)
        if place in self._seen:
            data, size, _ = self._seen[place]
            self.size += size
            self._repeated += size
            self.require_few_repeats()
            return data
        if kind is dict or kind is list or not is_secret(value):
            data = self.convert(value, depth, ignored, declaration)
        elif self.takes_secrets:
            require_depth(depth)
            data = Secret(self.visit(value.get_secret_value(), depth + 1))
        else:
            raise _about_itself(IsSecret("it holds a secret"))
        if issubclass(kind, LEAVES):
            self.size += value.__sizeof__()
        if (size := self.size - before) >= SMALL_BYTES:
            self._seen[place] = data, size, (value, ignored)  # Held, so that no id is used again.
        return data

    def require_few_repeats(self) -> None:
        if self._repeated > MAX_REPEATED_BYTES:
            raise Unusable(
                "its ranges and references to the same objects would add more than "
                f"{MAX_REPEATED_BYTES // _BYTES_PER_VALUE:,} values or "
                f"{MAX_REPEATED_BYTES // 2**20} MiB when written out"
            )

    def convert(self, value: Any, depth: int, ignored: Tree, declaration: Declaration) -> Any:
        if type(value) is not dict and type(value) is not list:
            if isinstance(value, Enum):
                return self.visit(value.value, depth)
            if is_leaf(value):
                return _leaf(value)
        if isinstance(value, SEQUENCES + SETS):
            return self.items(value, depth, ignored, declaration)
        if (members := members_of(value)) is None:
            other = stand_in_for(value)
            if isinstance(value, range):  # Like a shared reference, it grows when written out.
                self._repeated += len(value) * _BYTES_PER_VALUE
                self.require_few_repeats()
            return self.visit(other.data, depth, respelled(ignored, other))
        kind: type = type(value)
        declared = {} if members is value else fields_of(kind)
        named, dropped = self.members(kind, members, depth, ignored, declared)
        if len(named) + dropped == len(members):
            return named
        # A mapping that counts each value of a repeated key has no one value to show for it.
        if (every := all_values(members)) is members:
            raise Unusable("two of its keys have the same text")
        return self.visit(every, depth, ignored)

    def items(self, value: Any, depth: int, ignored: Tree, declaration: Declaration) -> Any:
        """A path goes on into each item, but for a named tuple's."""
        require_depth(depth)
        if ignored and hasattr(value, "_fields"):
            return self.visit(value._asdict(), depth, ignored, declaration)
        try:
            data = [self.visit(item, depth + 1, ignored, declaration) for item in value]
        except Unusable as error:
            error.path = error.path or None  # No path names one item.
            raise
        return sorted(data, key=canonical) if isinstance(value, SETS) else data

    def members(
        self,
        kind: type,
        members: Mapping[Any, object],
        depth: int,
        ignored: Tree,
        declared: Mapping[str, Declaration],
        otherwise: Declaration = UNDECLARED,
    ) -> tuple[Json, int]:
        """Those that count, and how many names do not."""
        require_depth(depth)
        named, dropped = {}, set()
        for key, member in members.items():
            # Only a long name is worth counting.
            is_short = type(key) is str and len(key) < _BYTES_PER_VALUE
            name = key if is_short else self.visit(as_text(key))
            inner = ignored.get(name, NO_PATHS)
            if (name in ignored and not inner) or (declared and (kind, name) in self.without):
                dropped.add(name)
                continue
            try:
                named[name] = self.visit(member, depth + 1, inner, declared.get(name, otherwise))
            except Unusable as error:
                # A mapping's keys are data, and may be secret.
                is_known = error.path is not None and name in declared
                error.path = (name, *(error.path or ())) if is_known else None
                raise
        return named, len(dropped)


def is_leaf(value: object) -> bool:
    # Not `isinstance`, which a lazy proxy answers for the value that it will have.
    return issubclass(type(value), LEAVES) or isinstance(value, _OTHER_LEAVES)


def _leaf(value: object) -> Any:
    if isinstance(value, bytes | bytearray):
        return {"$bytes": value.hex()}
    if isinstance(value, int):
        _require_few_digits(value)
    return as_text(value) if isinstance(value, UUID | date | time) else value


def _require_few_digits(number: int) -> None:
    """To write an integer out takes quadratic time."""
    if not -_TOO_MANY_DIGITS < number < _TOO_MANY_DIGITS:
        raise Unusable(f"it holds an integer of more than {MAX_DIGITS:,} digits")


def require_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise Unusable(f"it nests more than {MAX_DEPTH} deep, or contains itself")


def stand_in_for(value: object) -> StandIn:
    refusal = Unusable(f"it holds a {type(value).__qualname__}, which has no stable form")
    try:
        found = stand_in(value)
    except (TooLong, OverflowError):
        raise Unusable(f"it holds more than {MAX_ITEMS:,} items or 64 MiB in one array") from None
    except Exception as error:
        raise _about_itself(refusal) from error
    if found is None:
        raise _about_itself(refusal)
    return found


def _about_itself(error: Unusable) -> Unusable:
    error.path = ()
    return error


def respelled(ignored: Tree, other: StandIn) -> Tree:
    spelled = {other.spell(name): inner for name, inner in ignored.items()}
    return ignored if spelled.keys() == ignored.keys() else spelled


def as_text(value: Any) -> str:
    """The one spelling of a value that identifies something."""
    if type(value) is str:
        return value
    if isinstance(value, Enum):
        value = value.value
    if is_secret(value):
        raise IsSecret("it is a secret")
    if issubclass(type(value), str):
        return str.__str__(value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return format_time(value.astimezone(UTC))
    if isinstance(value, date | time):
        return value.isoformat()
    if issubclass(type(value), int | Decimal) and not isinstance(value, bool):
        return _positional(Decimal(_leaf(value)))
    if not is_leaf(value) and not isinstance(value, SEQUENCES + SETS) and not members_of(value):
        data = stand_in_for(value).data
        if not isinstance(data, dict | list | set):
            return as_text(data)
    raise Unusable(f"a {type(value).__qualname__} does not identify anything exactly")


def _positional(number: Decimal) -> str:
    if not number.is_finite() or abs(number.adjusted()) > 1024:
        raise Unusable("it is not a number of a usable size")
    text = f"{number:f}" if number else "0"
    return text.rstrip("0").rstrip(".") if "." in text else text


def canonical(data: Any) -> str:
    """Plain data as the text that is digested."""
    if isinstance(data, str):
        return _quoted(data)
    if isinstance(data, dict):
        return _object({name: canonical(member) for name, member in data.items()})
    if isinstance(data, list):
        return "[" + ",".join(map(canonical, data)) + "]"
    if data is None or isinstance(data, bool):
        return _WORDS[data]
    if type(data) is Secret:
        return canonical(data.value)
    if type(data) is int and 0 < abs(data) <= _MAX_EXACT_INTEGER:  # As below, but quicker.
        significant = (text := str(data)).rstrip("0")
        return f"{significant}e{len(text) - len(significant)}"
    number = _decimal(data)
    if not number.is_finite():
        return "NaN" if number.is_nan() else str(number)
    sign, digits, exponent = number.as_tuple()
    significant = "".join(map(str, digits)).rstrip("0")
    power = int(exponent) + len(digits) - len(significant)
    return f"{'-' * sign}{significant}e{power}" if significant else "0"


def _object(texts: Mapping[str, str]) -> str:
    return "{" + ",".join([f"{_quoted(name)}:{texts[name]}" for name in sorted(texts)]) + "}"


def _decimal(number: int | float | Decimal) -> Decimal:
    return Decimal(float.__repr__(number) if isinstance(number, float) else number)


def digest(arguments: Json) -> str:
    return digest_of_members({name: canonical(value) for name, value in arguments.items()})


def digest_of_members(texts: Mapping[str, str]) -> str:
    """`digest`, given the canonical text of each argument."""
    return "sha256:" + hashlib.sha256(_object(texts).encode()).hexdigest()


def tree_of(paths: Iterable[str]) -> Tree:
    """A path takes in any that goes on from it."""
    tree: Tree = {}
    for path in sorted(paths, key=len, reverse=True):
        branch = tree
        for name in path.split("."):
            branch = branch.setdefault(name, {})
        branch.clear()
    return tree


def select(arguments: Json, paths: Iterable[str]) -> Json:
    """The named parts of plain arguments, such as `order.id`. A missing one is left out."""
    wanted: dict[str, list[str]] = {}
    for path in paths:
        head, _, rest = path.partition(".")
        wanted.setdefault(head, []).append(rest)
    selected = {}
    for name, rests in wanted.items():
        if name in arguments and "" in rests:
            selected[name] = arguments[name]
        elif isinstance(arguments.get(name), dict) and (part := select(arguments[name], rests)):
            selected[name] = part
    return selected


def storable(data: Json) -> Json:
    """Plain data in a form that no Kubernetes client will alter in passing."""
    stored: Json = _storable(data)
    size = len(json.dumps(stored, ensure_ascii=False).encode())
    if size > MAX_STORED_BYTES:
        raise Unusable(f"they take {size:,} bytes, and the limit is {MAX_STORED_BYTES:,}")
    return stored


def _storable(data: Any) -> Any:
    if isinstance(data, dict):
        # A merge patch drops null members.
        members = ((name, _storable(member)) for name, member in data.items())
        return {printable(name): member for name, member in members if member is not None}
    if isinstance(data, list):
        return [_storable(item) for item in data]
    if isinstance(data, str):
        return printable(data)
    if isinstance(data, Secret):
        return None
    if data is None or isinstance(data, bool):
        return data
    number = _decimal(data)
    if number.is_finite() and number.copy_abs() <= _MAX_EXACT_INTEGER:
        if number == number.to_integral_value():
            return int(number)
        if _decimal(double := float(number)) == number:
            return double
    # As a JSON number it would be rounded.
    return str(number)


def printable(text: str, limit: int | None = None) -> str:
    """Text that can be stored: no lone surrogate, and at most `limit` characters."""
    text = text[: limit and limit + 1].encode(errors="backslashreplace").decode()
    return text if limit is None or len(text) <= limit else text[: limit - 1] + "…"
