"""A connection from a caller, with the one time limit that uvicorn lacks."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from kubeffect.proxy import limits


class Connection(H11Protocol):
    """It is closed if it takes too long over a request's headers, or over a body that was refused.

    uvicorn times only the silence after a reply, and any byte ends that.
    """

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle is None or self.cycle.response_complete:
            self._start_timer()
        else:
            self._stop_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        if self._timer is None:
            self._timer = self.loop.call_later(limits.HEADER_SECONDS, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
