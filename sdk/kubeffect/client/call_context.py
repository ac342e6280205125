"""`kubeffect.context`: what the calls in a block say about themselves."""

from contextlib import AbstractContextManager, ExitStack
from contextvars import ContextVar

from kubeffect.api.base import Json
from kubeffect.concurrency import setting
from kubeffect.core.effects.call_context import checked

_given: ContextVar[Json | None] = ContextVar("kubeffect_context", default=None)


def context(**values: object) -> AbstractContextManager[None]:
    """Store these with each claim in the block, as `record.context`. An inner block adds more."""
    return _Block(values)


def given() -> Json:
    return _given.get() or {}


class _Block:
    """`contextmanager` would make a decorator too, which ends before a coroutine has begun."""

    def __init__(self, values: dict[str, object]) -> None:
        self._values = values
        self._stack = ExitStack()

    def __enter__(self) -> None:
        self._stack.enter_context(setting(_given, checked(given() | self._values)))

    def __exit__(self, *_: object) -> None:
        self._stack.close()
