"""Data that stands in for a value of any other class, where it can be shown to be the whole value.

A class is known by the protocols that it follows, so no library is imported. Neither `str` nor
`to_dict` proves anything by itself: either may leave out the amount.

What stands in is digested, so it is a stored format. docs/reference/protocol.md specifies it.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date, timedelta
from email.message import Message
from functools import lru_cache
from types import NoneType, SimpleNamespace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter

from kubeffect.core.effects.declarations import is_standard
from kubeffect.core.effects.secrets import Secret, is_secret_text

MAX_ITEMS = 1_000_000
"""In an array or a range, which may be far longer than the memory that it takes."""

_MAX_ARRAY_BYTES = 64 * MAX_ITEMS
_MAX_STATE = 256


class TooLong(ValueError):
    pass


@dataclass(frozen=True, repr=False)
class StandIn:
    data: object
    class_name: str | None = None
    """Left out where the value is just another spelling of the data."""
    fixes_classes: bool = False
    """Whether the value's class decides those of its members."""
    spell: Callable[[str], str] = str
    """From a member's name in `ignore=` to its name in the data."""


def stand_in(value: Any) -> StandIn | None:
    """This runs the value's own code, which may raise anything."""
    kind: type = type(value)
    if isinstance(value, timedelta):
        return _duration(value)
    if isinstance(value, Message):
        return _mail(value)
    if all(callable(getattr(kind, name, None)) for name in ("recipients", "message")):
        return _draft(value)
    if kind is SimpleNamespace:
        return StandIn(vars(value), kind.__name__)
    if hasattr(kind, "__array_interface__"):
        return _array(value)
    if hasattr(kind, "ListFields") and hasattr(kind, "SerializePartialToString"):
        return _protobuf(value)
    if is_lazy_text(value):
        return StandIn(str(value))
    if isinstance(value, Sequence | Set):
        return _collection(value)
    if all(_defines(kind, name) for name in ("to_dict", "__getitem__", "__eq__")):
        return _resource(value)
    if adapter := _adapter(kind):
        return _through_pydantic(value, adapter)
    # Only such a class is asked for a new instance. Any other may open a connection.
    if _defines(kind, "__eq__") and _defines(kind, "__str__") and _is_small_and_inert(value):
        return through_text(value)
    return None


def is_lazy_text(value: Any) -> bool:
    """It has the methods of a string, and equals one."""
    is_alike = not issubclass(type(value), str) and hasattr(value, "casefold")
    return is_alike and (value == str(value)) is True


def _defines(kind: type, name: str) -> bool:
    return getattr(kind, name, None) is not getattr(object, name, None)


def _duration(value: timedelta) -> StandIn | None:
    exact = timedelta(value.days, value.seconds, value.microseconds)
    if value != exact or (type(value) is not timedelta and getattr(value, "__dict__", None)):
        return None
    seconds, fraction = divmod(abs(exact // timedelta.resolution), 10**6)
    number = f"{'-' * (exact.days < 0)}{seconds}.{fraction:06}".rstrip("0").rstrip(".")
    return StandIn(f"{number}s", "timedelta")


def _mail(message: Message) -> StandIn | None:
    state = vars(message)
    if state.keys() - vars(Message()).keys():
        return None
    headers: dict[str, list[object]] = {}
    for name, text in message.raw_items():
        headers.setdefault(name.lower(), []).append(str(text))
    if message.is_multipart() and "content-type" in headers:
        # The boundary is drawn at random, when the message is first written out.
        parameters = message.get_params(failobj=[])
        headers["content-type"][0] = [each for each in parameters if each[0].lower() != "boundary"]
    data = {
        name: all_[0] if len(all_) == 1 else {"$values": all_} for name, all_ in headers.items()
    }
    # `get_payload` replaces what it cannot decode.
    rest = {
        "$body": state["_payload"],
        "$preamble": message.preamble,
        "$epilogue": message.epilogue,
    }
    if rest.keys() & data.keys():
        return None
    data |= {name: part for name, part in rest.items() if part}
    return StandIn(data, "Message", fixes_classes=True, spell=str.lower)


def _draft(draft: object) -> StandIn:
    """What a framework makes a message of. Each that it makes has a new date and id."""
    parts = {name: part for name, part in vars(draft).items() if name != "connection"}
    return StandIn(parts, type(draft).__name__)


def _array(array: Any) -> StandIn | None:
    if hasattr(array, "__dict__"):
        return None  # Such as a mask, or a unit.
    if array.size > MAX_ITEMS or array.nbytes > _MAX_ARRAY_BYTES:
        raise TooLong
    items = array.ravel().tolist()
    if array.dtype.kind in "fc" and items and type(items[0]) is array.dtype.type:
        return None  # Wider than any of Python's numbers.
    # A time in a unit that Python lacks comes out as a bare number.
    if not array.shape and (array.dtype.kind in "biufcSU" or _is_time(array, items[0])):
        return StandIn(items[0])
    data = {"dtype": str(array.dtype), "shape": array.shape, "values": items}
    return StandIn(data, type(array).__name__)


def _is_time(array: Any, item: object) -> bool:
    return array.dtype.kind in "mM" and isinstance(item, date | timedelta)


def _protobuf(message: Any) -> StandIn:
    """Not its bytes, in which a map has any order."""
    data, unknown = {}, type(message)()
    unknown.CopyFrom(message)
    for field, member in message.ListFields():
        if field.is_extension:
            data[f"[{field.full_name}]"] = member
            unknown.ClearExtension(field)
        else:
            data[field.name] = member
            unknown.ClearField(field.name)
    if rest := unknown.SerializePartialToString():
        data["$unknown"] = rest
    return StandIn(data, type(message).__name__, fixes_classes=True)


def _collection(items: Sequence[object] | Set[object]) -> StandIn | None:
    if isinstance(items, memoryview) and (items.format, items.ndim) == ("B", 1):
        return StandIn(bytes(items))
    if not is_standard(type(items)) and hasattr(items, "__dict__"):
        return None
    if len(items) > MAX_ITEMS:
        raise TooLong
    data = set(items) if isinstance(items, Set) else list(items)
    return StandIn(data) if is_standard(type(items)) or items == data else None


def _resource(value: Any) -> StandIn | None:
    """A mapping in all but name, as a provider's SDK returns. Its credentials are no member."""
    _, _, state, *_ = value.__reduce_ex__(4)
    if isinstance(state, Mapping) and all(value[name] is each for name, each in state.items()):
        return StandIn(dict(state), type(value).__name__, fixes_classes=True)
    return None


@lru_cache(maxsize=1024)
def _adapter(kind: type) -> TypeAdapter[Any] | None:
    try:
        return TypeAdapter(kind)
    except (PydanticUserError, ImportError, TypeError):
        return None


def _through_pydantic(value: Any, adapter: TypeAdapter[Any]) -> StandIn | None:
    data = adapter.dump_python(value, mode="json", warnings="error")
    return _if_restored(value, data, adapter.validate_json(adapter.dump_json(value)))


def through_text(value: Any) -> StandIn | None:
    """An id or a URL that its class reads back whole from its text."""
    return _if_restored(value, text := str(value), type(value)(text))


def _is_small_and_inert(value: object) -> bool:
    waiting: deque[object] = deque(_state(value))
    for _ in range(_MAX_STATE):
        if not waiting:
            return True
        part = waiting.popleft()
        if isinstance(part, tuple | list | dict):
            waiting += part.values() if isinstance(part, dict) else part
        elif not isinstance(part, str | bytes | int | NoneType | type):
            return False
    return False


def _state(value: object) -> tuple[object, ...]:
    """What pickle keeps, and what a subclass adds. Equality may see less, such as a primary key."""
    return *value.__reduce_ex__(4)[1:], getattr(value, "__dict__", None)


def _if_restored(value: object, data: object, copy: object) -> StandIn | None:
    kind = type(value)
    if type(copy) is not kind:
        return None
    if not (copy == value if is_standard(kind) else _state(copy) == _state(value)):
        return None
    if isinstance(data, str) and is_secret_text(data, value):
        data = Secret(data)
    is_path = is_standard(kind) and hasattr(kind, "__fspath__")
    return StandIn(data, "Path" if is_path else kind.__name__)
