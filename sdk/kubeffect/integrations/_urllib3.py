"""Connections of urllib3 that check the lease once they are connected, and before they write."""

from contextvars import ContextVar
from functools import cache, partial
from http.client import InvalidURL
from typing import Any

from kubeffect.concurrency import setting
from kubeffect.integrations._refusals import unsendable
from kubeffect.integrations._sending import Send

_under_way: ContextVar[Send | None] = ContextVar("kubeffect_send", default=None)


checking = partial(setting, _under_way)


@cache
def checked(kind: Any) -> Any:
    """That class of connection, with the check."""

    def request(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (send := _under_way.get()) is not None:
            if self.is_closed:
                self.connect()  # Without TLS, it would otherwise connect as it writes.
            send.before_first_byte()
        return kind.request(self, *args, **kwargs)

    def buffering(method: Any) -> Any:
        """For a method that checks a line of the request's head, before any of it is written."""

        def buffer(self: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                return method(self, *args, **kwargs)
            except (ValueError, TypeError, InvalidURL) as error:
                if (send := _under_way.get()) is None or not send.is_in_attempt:
                    raise
                send.is_unsendable, why = True, unsendable(error)
            raise ValueError(why)  # The original quotes the header.

        return buffer

    members = {name: buffering(getattr(kind, name)) for name in ("putrequest", "putheader")}
    return type(kind.__name__, (kind,), {"request": request, **members})
