"""From an executor's result to stored JSON text, and back."""

import inspect
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import TypeAdapter

from kubeffect.api.effect import MAX_RESULT_BYTES
from kubeffect.concurrency import reraise_if_from_signal
from kubeffect.core.effects.arguments import MAX_DEPTH, members_of

log = logging.getLogger("kubeffect")

Convert = Callable[[Any], Any]


class Codec:
    def __init__(
        self, function: Callable[..., Any], encode: Convert | None, decode: Convert | None
    ) -> None:
        self._function = function
        self._encode = encode
        self._decode = decode

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # Not at decoration: the annotation may name a class that is defined further down.
        try:
            annotation = _return_type(self._function)
            adapter = _ANY if annotation is Any else TypeAdapter(annotation)
            adapter.rebuild()
        except Exception as error:
            reraise_if_from_signal(error)
            return _UNKNOWN
        return adapter

    @property
    def returns_nothing(self) -> bool:
        """Whether the function is declared `-> None`, so that a replay needs no stored result."""
        return self._decode is None and self._adapter.core_schema["type"] == "none"

    def dump(self, result: object) -> str | None:
        """`None` if a later caller could not be given the same result."""
        try:
            text = self._dump(result)
            if len(text.encode()) > MAX_RESULT_BYTES:
                raise _Unstorable(f"it takes more than {MAX_RESULT_BYTES:,} bytes")
        except Exception as error:
            reraise_if_from_signal(error)
            # Other errors may quote the result.
            why = error if isinstance(error, _Unstorable) else type(error).__name__
            log.warning(
                "The result of %s is not stored (%s), so a repeat will raise AlreadyCommitted. "
                "Annotate the return type, or pass encode= and decode=.",
                getattr(self._function, "__qualname__", "the executor"),
                why,
            )
            return None
        return text

    def _dump(self, result: object) -> str:
        if self._encode is not None:
            return json.dumps(self._encode(result), separators=(",", ":"), allow_nan=False)
        if _holds_iterator(result):
            raise _Unstorable("storing it would use up an iterator in it")
        text = self._adapter.dump_json(result, by_alias=True, round_trip=True, warnings=False)
        replayed = self.load(text.decode())
        loses_type = self._adapter is _UNKNOWN and type(replayed) is not type(result)
        if loses_type or replayed != result:
            raise _Unstorable("it would not replay as an equal value")
        return text.decode()

    def load(self, text: str) -> Any:
        if self._decode is not None:
            return self._decode(json.loads(text))
        return self._adapter.validate_json(text)


class _Unstorable(Exception):
    pass


def _return_type(function: Callable[..., Any]) -> Any:
    annotation = inspect.signature(function).return_annotation
    if annotation is inspect.Signature.empty:
        return Any

    # Only the return type: a parameter's may exist for type checkers alone.
    def holder() -> None: ...

    holder.__annotations__ = {"return": annotation}
    source = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    # A class that was defined inside a function is found only if the executor uses it.
    enclosing = {}
    for name, cell in zip(source.__code__.co_freevars, source.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            enclosing[name] = cell.cell_contents
    return get_type_hints(holder, source.__globals__, enclosing, include_extras=True)["return"]


_ANY: TypeAdapter[Any] = TypeAdapter(Any)
# For an annotation that cannot be resolved or has no JSON form: plain data still replays.
_UNKNOWN: TypeAdapter[Any] = TypeAdapter(Any)


def _holds_iterator(value: object, depth: int = 0) -> bool:
    if value is None or isinstance(value, str | int | float):
        return False
    if depth > MAX_DEPTH:
        raise _Unstorable(f"it nests more than {MAX_DEPTH} deep")
    if isinstance(value, list | tuple | set | frozenset):
        return any(_holds_iterator(item, depth + 1) for item in value)
    members = members_of(value) or {}
    return isinstance(value, Iterator) or any(
        _holds_iterator(m, depth + 1) for m in members.values()
    )
