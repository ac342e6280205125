"""Connections of urllib3 that check the lease once they are connected, and before they write."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from kubeffect.integrations._sending import Send

_under_way: ContextVar[Send | None] = ContextVar("kubeffect_send", default=None)


@contextmanager
def checking(send: Send) -> Iterator[None]:
    token = _under_way.set(send)
    try:
        yield
    finally:
        _under_way.reset(token)


@cache
def checked(kind: Any) -> Any:
    """That class of connection, with the check."""

    def request(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (send := _under_way.get()) is not None:
            if self.is_closed:
                self.connect()  # Without TLS, it would otherwise connect as it writes.
            send.before_first_byte()
        return kind.request(self, *args, **kwargs)

    return type(kind.__name__, (kind,), {"request": request})
