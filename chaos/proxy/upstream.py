"""The provider as the proxies see it.

A proxy is the unchanged program, so this logs for it what a worker logs for itself: that an attempt
has started, and how it must end. The relay has seen which attempt each request's claim was.
"""

import asyncio
import http.client
import io
import json
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field

from chaos.journal import Journal
from chaos.logs import LONG_CALL_SECONDS, LeaseRequest, Line, Request, Sent, Step, true_time
from chaos.mishaps import Mishap, Mishaps
from chaos.payments import is_long, may_time_out
from chaos.provider import Provider
from chaos.proxy.fleet import Fleet, Proxy
from chaos.stalls import Stalls

_CLAIMS_KEPT = 100_000
_ENDINGS = {200: Step.RETURNED, 429: Step.NOT_EXECUTED}


@dataclass(eq=False)
class _Hold:
    fault: str
    proxy: Proxy
    caller_pid: int | None
    pays: bool
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Upstream:
    def __init__(self, provider: Provider, fleet: Fleet, journal: Journal) -> None:
        self.open_requests = 0
        self.stalls = Stalls()
        self.mishaps = Mishaps()
        """For a proxy's requests alone. They meet the provider's too."""
        self._provider, self._fleet, self._journal = provider, fleet, journal
        # By try, each with the time at which the relay first saw it.
        self._claims: OrderedDict[str, tuple[LeaseRequest, float]] = OrderedDict()
        self._holds: list[_Hold] = []
        self._to_freeze: dict[int, tuple[Proxy, asyncio.Future[LeaseRequest]]] = {}

    def see_lease(self, lease: LeaseRequest) -> None:
        """Before the relay passes it on. A try that loses a race may claim a later attempt."""
        known, _ = self._claims.get(lease.try_id, (None, 0))
        if not lease.try_id or (known and known.attempt == lease.attempt):
            return
        self._claims[lease.try_id] = lease, (now := true_time())
        if len(self._claims) > _CLAIMS_KEPT:
            self._claims.popitem(last=False)
        proxy, frozen = self._to_freeze.pop(lease.pid, (None, None))
        if proxy and frozen and not frozen.cancelled():
            proxy.freeze(now)
            frozen.set_result(lease)

    async def freeze_at_next_claim(self, proxy: Proxy) -> LeaseRequest:
        self._to_freeze[proxy.process.pid] = proxy, (frozen := asyncio.Future[LeaseRequest]())
        return await frozen

    @asynccontextmanager
    async def holding(
        self, fault: str, proxy: Proxy, *, caller_pid: int | None = None, pays: bool = True
    ) -> AsyncIterator[None]:
        """Entered once a request of that proxy is here. Its reply leaves when the block ends."""
        self._holds.append(hold := _Hold(fault, proxy, caller_pid, pays))
        try:
            await hold.arrived.wait()
            yield
        finally:
            hold.released.set()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            start, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
            received_at, headers = true_time(), http.client.parse_headers(io.BytesIO(rest))
            key = json.loads(await reader.readexactly(int(headers["Content-Length"])))["payment"]
            proxy = self._fleet.by_number[int(start.split(b"/")[1])]
            self.open_requests += 1
            try:
                writer.write(await self._answer(proxy, key, headers, received_at))
            finally:
                self.open_requests -= 1

    async def _answer(
        self, proxy: Proxy, key: str, headers: http.client.HTTPMessage, at: float
    ) -> bytes:
        try_id = headers["Chaos-Try"]
        claim, claimed_at = self._claims.get(try_id, (LeaseRequest(key, 0, 0), at))
        request = Request(key, claim.attempt, claim.attempt_id, headers["Idempotency-Key"], try_id)

        def log(step: Step, at: float = 0) -> None:
            self._journal.add(Line(proxy.number, step, key, claim.attempt, at=at or true_time()))

        # A freeze that began with the claim is no excuse: the proxy had yet to look at its lease.
        if claimed_at < proxy.frozen_at or self.stalls.any_within(1):
            log(Step.STALLED)
        log(Step.STARTED, at)
        if hold := self._take_hold(proxy, key, int(headers["Chaos-Caller"])):
            mishap, stage = None if hold.pays else Mishap.REQUEST_DROPPED, None
        elif mishap := self.mishaps.take():
            stage = None
        else:
            mishap, stage = self._provider.take_trouble()
        # The send came later than the claim, so the payment shows no later than it may.
        reply = await self._provider.pay(request, claimed_at, mishap, stage)
        status, fault = int(reply[9:12] or 0), hold.fault if hold else mishap or ""
        self._journal.add(
            Sent(key, claim.attempt, try_id, request.idempotency_key, at, status, fault)
        )
        if hold:
            hold.arrived.set()
            await hold.released.wait()
        elif is_long(key):
            log(await self._outlast_the_lease(proxy, claimed_at))
        log(_ENDINGS.get(status, Step.RAISED))
        return reply

    def _take_hold(self, proxy: Proxy, key: str, caller_pid: int) -> _Hold | None:
        for hold in () if may_time_out(key) else self._holds:
            if hold.proxy is proxy and hold.caller_pid in (None, caller_pid):
                self._holds.remove(hold)
                return hold
        return None

    async def _outlast_the_lease(self, proxy: Proxy, claimed_at: float) -> Step:
        """After the payment, since one that came so late would break `absenceIsFinalAfter`."""
        await asyncio.sleep(LONG_CALL_SECONDS)
        was_stopped = proxy.was_killed or proxy.thawed_at > claimed_at
        has_stalled = was_stopped or self.stalls.any_within(true_time() - claimed_at)
        return Step.WAITED_STALLED if has_stalled else Step.WAITED_AWAKE
