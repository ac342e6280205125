"""`kubeffect.context`: what the calls in a block say about themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kubeffect.api.base import Json
from kubeffect.concurrency import setting
from kubeffect.core.effects.call_context import checked

_given: ContextVar[Json | None] = ContextVar("kubeffect_context", default=None)


@contextmanager
def context(**values: object) -> Iterator[None]:
    """Store these with each claim in the block, as `record.context`. An inner block adds more."""
    with setting(_given, checked(given() | values)):
        yield


def given() -> Json:
    return _given.get() or {}
