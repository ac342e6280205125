"""A faulty path to the API server. It copies bytes, over one TLS connection for each client's."""

import asyncio
import json
import random
import re
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from chaos.logs import LeaseRequest, true_time
from chaos.mishaps import Mishap, Mishaps, http_reply
from kubeffect.local.daemon import LOOPBACK

_WRITE = re.compile(rb"(POST|PUT) \S*/effects\b")
_WATCH = re.compile(rb"GET \S*/effects\?\S*watch=true")
_VERSION = re.compile(rb"resourceVersion=\d+")
_STATUS = re.compile(rb"HTTP/1\.1 (\d{3})")
_CHUNK = 1 << 16
# Some outlast the worker's patience, so that a write lands after its sender has given up on it.
_LONGEST_DELAY_SECONDS = 4


@dataclass(eq=False)
class _Link:
    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    mishap: Mishap | None = None
    is_watch: bool = False
    awaited: LeaseRequest | None = None


class Relay:
    def __init__(self, port: int, tls: ssl.SSLContext, seed: str) -> None:
        self.mishaps = Mishaps()
        self.takes_new_clients = True
        self.lease_requests: list[LeaseRequest] = []
        self.see_lease: Callable[[LeaseRequest], None] = lambda _: None
        self._port = port
        self._tls = tls
        self._random = random.Random(seed)
        self._links: set[_Link] = set()
        self._handshakes = asyncio.Semaphore(4)
        self._watches_to_expire = 0
        self._expired = asyncio.Event()

    async def expire_watches(self) -> None:
        """Cut the watches of Effects, and have them resume from a version that is long gone.

        Returns once the API server itself has answered one with 410.
        """
        self._expired.clear()
        while not self._expired.is_set():
            watches = [link for link in self._links if link.is_watch]
            self._watches_to_expire = len(watches)
            for link in watches:
                link.client.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._expired.wait(), 5)

    async def serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        with closing(client), suppress(OSError):
            first, lease = await self._receive(requests)
            async with self._handshakes:
                # On a busy machine, handshakes for clients that have left would starve the rest.
                if requests.at_eof() or not self.takes_new_clients:
                    return
                replies, server = await asyncio.open_connection(LOOPBACK, self._port, ssl=self._tls)
            self._links.add(link := _Link(client, server, awaited=lease))
            answering = asyncio.create_task(self._copy_replies(replies, link))
            try:
                await self._copy_requests(first, requests, link)
            finally:
                self._links.discard(link)
                answering.cancel()
                server.transport.abort()

    async def _receive(self, requests: asyncio.StreamReader) -> tuple[bytes, LeaseRequest | None]:
        data = await requests.read(_CHUNK)
        if lease := _lease_request(data):
            self.lease_requests.append(lease)
            self.see_lease(lease)
        return data, lease

    async def _copy_requests(
        self, data: bytes, requests: asyncio.StreamReader, link: _Link
    ) -> None:
        while data:
            if _WATCH.match(data):
                link.is_watch = True
                if self._watches_to_expire:
                    self._watches_to_expire -= 1
                    data = _VERSION.sub(b"resourceVersion=1", data, count=1)
            mishap = self.mishaps.take() if _WRITE.match(data) else None
            if mishap and link.awaited:
                link.awaited.met_a_mishap = True
            match mishap:
                case Mishap.REQUEST_DROPPED:
                    return
                case Mishap.THROTTLED | Mishap.ERROR_BEFORE:
                    link.client.write(http_reply(429 if mishap is Mishap.THROTTLED else 503))
                    return
                case Mishap.REQUEST_DELAYED:
                    await self._delay()
                    link.server.write(data)
                    await asyncio.sleep(0.5)  # It must land even if its sender has hung up.
                case _:
                    link.mishap = mishap or link.mishap
                    link.server.write(data)
            data, link.awaited = await self._receive(requests)

    async def _copy_replies(self, replies: asyncio.StreamReader, link: _Link) -> None:
        with closing(link.client), suppress(OSError):
            while data := await replies.read(_CHUNK):
                if link.is_watch and b'"code":410' in data:
                    self._expired.set()
                mishap, link.mishap = link.mishap, None
                lease, link.awaited = link.awaited, None
                if lease and (status := _STATUS.match(data)):
                    lease.status = int(status[1])
                match mishap:
                    case Mishap.REPLY_DROPPED:
                        return
                    case Mishap.ERROR_AFTER:
                        link.client.write(http_reply(500))
                        return
                    case Mishap.REPLY_DELAYED:
                        await self._delay()
                link.client.write(data)
                if lease:
                    lease.answered_at = true_time()

    async def _delay(self) -> None:
        await asyncio.sleep(self._random.uniform(0.2, _LONGEST_DELAY_SECONDS))


def _lease_request(data: bytes) -> LeaseRequest | None:
    """A worker sends each request in one piece, which loopback does not split."""
    if not _WRITE.match(data) or b'"leaseExpiresAt"' not in data:
        return None
    return LeaseRequest.of(json.loads(data.partition(b"\r\n\r\n")[2]))
