"""A faulty path to PgBouncer. It reads enough of PostgreSQL's protocol to know what it loses."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress

from chaos.journal import Journal
from chaos.logs import PROMPT_SECONDS, LeaseRequest, true_time
from chaos.mishaps import Mishap, Mishaps
from kubeffect.local.daemon import LOOPBACK

MISHAPS = (
    Mishap.REQUEST_DROPPED,
    Mishap.REQUEST_DELAYED,
    Mishap.REPLY_DROPPED,
    Mishap.REPLY_DELAYED,
)

_CHUNK = 1 << 16
_LONGEST_DELAY_SECONDS = 4
_WRITES = (b"claim_first", b"commit_first", b"create_effect", b"replace_effect")
_READY, _NULL = b"Z\0\0\0\5I", b"\xff\xff\xff\xff"
_STORED, _CONFLICT, _REFUSED, _UNAVAILABLE = 200, 409, 422, 503


class DatabaseRelay:
    def __init__(
        self, port: int, seed: str, figures: Counter[str], journal: Journal | None
    ) -> None:
        """With a journal, it notes there each renewal, and each write that was not prompt."""
        self.mishaps = Mishaps()
        self.connections = 0
        self.see_lease: Callable[[LeaseRequest], None] = lambda _: None
        self._port, self._figures, self._journal = port, figures, journal
        self._random = random.Random(seed)

    async def serve(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        self._note_connection(+1)
        try:
            with closing(client), suppress(OSError, asyncio.IncompleteReadError):
                replies, server = await asyncio.open_connection(LOOPBACK, self._port)
                with closing(server):
                    await self._copy(requests, client, replies, server)
        finally:
            self._note_connection(-1)

    def _note_connection(self, change: int) -> None:
        self.connections += change
        if self._journal:  # A renewal that waits for a connection is one that the relay never sees.
            self._journal.hitches.append(true_time())

    async def _copy(
        self,
        requests: asyncio.StreamReader,
        client: asyncio.StreamWriter,
        replies: asyncio.StreamReader,
        server: asyncio.StreamWriter,
    ) -> None:
        awaited: list[asyncio.Future[bytes]] = []

        async def copy_replies() -> None:
            whole = b""
            with closing(client), suppress(OSError):
                while data := await replies.read(_CHUNK):
                    if not awaited:
                        client.write(data)
                    elif (whole := whole + data).endswith(_READY):
                        awaited.pop().set_result(whole)
                        whole = b""
                client.write(whole)
            for reply in awaited:
                reply.set_result(b"")

        answering = asyncio.create_task(copy_replies())
        try:
            while data := await requests.read(_CHUNK):
                if not any(name in data for name in _WRITES):
                    server.write(data)
                    continue
                data = await _whole(data, requests)
                awaited.append(reply := asyncio.Future[bytes]())
                if answering.done() or not await self._write(data, server, reply, client):
                    return
        finally:
            answering.cancel()

    async def _write(
        self,
        data: bytes,
        server: asyncio.StreamWriter,
        coming: asyncio.Future[bytes],
        client: asyncio.StreamWriter,
    ) -> bool:
        """Whether the connection goes on. A write lands even if its sender has hung up."""
        lease, mishap = self._journal and _lease_request(data), self.mishaps.take()
        sent_at, is_prompt = true_time(), False
        if lease:
            lease.met_a_mishap = mishap is not None
            self.see_lease(lease)
        try:
            if mishap is Mishap.REQUEST_DROPPED:
                self._figures["writes_dropped"] += 1
                return False
            await self._delay_if(mishap is Mishap.REQUEST_DELAYED)
            server.write(data)
            status = _status_of(reply := await asyncio.shield(coming))
            if lease:
                lease.status = status
            if mishap is Mishap.REPLY_DROPPED:
                self._figures["replies_to_commits_dropped"] += status == _STORED
                return False
            await self._delay_if(mishap is Mishap.REPLY_DELAYED)
            client.write(reply)
            is_prompt = status != _UNAVAILABLE and true_time() - sent_at <= PROMPT_SECONDS
            if lease:
                lease.answered_at = true_time()
            return bool(reply)
        finally:
            if lease and self._journal:
                self._journal.add(lease)
            elif self._journal and not is_prompt:
                self._journal.hitches.append(sent_at)

    async def _delay_if(self, is_due: bool) -> None:
        if is_due:
            await asyncio.sleep(self._random.uniform(0.2, _LONGEST_DELAY_SECONDS))


async def _whole(data: bytes, requests: asyncio.StreamReader) -> bytes:
    """Up to its Sync message."""
    while not data.endswith(b"S\0\0\0\4"):
        data += await requests.read(_CHUNK) or await requests.readexactly(1)
    return data


def _status_of(reply: bytes) -> int:
    """As the API server would put it. A row that begins with NULL says that another was first."""
    status = _UNAVAILABLE
    while reply:
        end = 1 + int.from_bytes(reply[1:5])
        kind, body, reply = reply[:1], reply[5:end], reply[end:]
        if kind == b"E":
            return _REFUSED if b"\0CKE" in body else _UNAVAILABLE
        if kind == b"D":
            status = _CONFLICT if body[2:6] == _NULL else _STORED
    return status


def _lease_request(data: bytes) -> LeaseRequest | None:
    if b'"leaseExpiresAt"' not in data:
        return None
    effect, _ = json.JSONDecoder().raw_decode(data[data.index(b'{"') :].decode("latin-1"))
    return LeaseRequest.of(effect)
