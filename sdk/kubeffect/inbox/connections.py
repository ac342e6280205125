"""Room for a new connection, however many others say nothing."""

import asyncio
from typing import cast

from uvicorn.protocols.http.h11_impl import H11Protocol

from kubeffect.concurrency import ticks

MAX_CONNECTIONS = 1000


class Connection(H11Protocol):
    """At the limit, the one that has longest kept the inbox waiting is closed.

    uvicorn would refuse the new one, so that idle connections could shut out people and probes. A
    time limit would not help: a load balancer's connections may rightly be idle for minutes.
    """

    _heard_at = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._heard_at = ticks()
        super().connection_made(transport)
        if len(everyone := cast(set[Connection], self.connections)) > MAX_CONNECTIONS:
            waiting = filter(Connection._waits_for_its_client, everyone)  # This one, at least.
            quietest = min(waiting, key=lambda each: each._heard_at)
            everyone.discard(quietest)
            quietest.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._heard_at = ticks()
        super().data_received(data)

    def _waits_for_its_client(self) -> bool:
        cycle = self.cycle
        return not cycle or cycle.response_complete or cycle.more_body or self.flow.write_paused
