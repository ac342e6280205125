"""A provider that pays for every request that reaches it, and shows its payments late.

It only repeats an idempotency key in its webhooks. If it heeded one, it would hide the duplicates
that the run looks for.
"""

import asyncio
import json
import math
import random
from collections import deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import islice
from urllib.parse import parse_qsl, urlsplit

from chaos.books import Books
from chaos.journal import Journal
from chaos.logs import Act, Read, Request, true_time
from chaos.mishaps import Mishap, Mishaps, http_reply
from chaos.webhooks import Stage, Webhooks

WORKER_PATIENCE_SECONDS = 1.0
_DELAY_SECONDS = 1.5
_LONGEST_LAG_SECONDS = 2.5
ABSENCE_IS_FINAL_AFTER = _DELAY_SECONDS + _LONGEST_LAG_SECONDS
_PAGES, _SHARDS = 3, 2


class Listing(StrEnum):
    """A reply to a read that does not show a payment which was made, and still has status 200."""

    PAGED = "pages"
    PARTIAL = "answers-in-part"


@dataclass(eq=False)
class _OddListing:
    kind: Listing
    was_read: asyncio.Event = field(default_factory=asyncio.Event)
    until: float = 0


@dataclass(frozen=True)
class HeldRead:
    """A verifier's request that gets no answer until it is released."""

    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)


class Provider:
    def __init__(self, seed: str, journal: Journal, webhooks: Webhooks) -> None:
        self.books = Books()
        self.hidden: set[str] = set()
        """The keys about which no read is ever whole, so that only a person can settle them."""
        self._journal = journal
        self.webhooks = webhooks
        self.mishaps = Mishaps()
        self.reads_to_fail = 0
        self.held_read: HeldRead | None = None
        # In seconds. It begins with the next read.
        self.pause_to_ask_for = 0
        self._paused_at = self._paused_until = 0.0
        self._random = random.Random(seed)
        self._odd_to_come: deque[_OddListing] = deque()
        self._odd: dict[str, _OddListing] = {}

    async def list_oddly(self, kind: Listing) -> None:
        """Lose a payment's reply, and list that payment so. Returns once a verifier has met it."""
        while True:
            self._odd_to_come.append(odd := _OddListing(kind))
            while odd in self._odd_to_come:
                await self.mishaps.arm(Mishap.REPLY_DROPPED).wait()
            with suppress(TimeoutError):  # A seed may have settled it.
                await asyncio.wait_for(odd.was_read.wait(), 60)
                return

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A worker keeps its connection for the next payment, unless a mishap ends it."""
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            while True:
                method, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
                if method == "GET":
                    query = dict(parse_qsl(urlsplit(target).query))
                    writer.write(await self._read(query["payment"], int(query.get("page", 1))))
                    return
                if not (reply := await self._receive(*target.split("/")[2:])):
                    return
                writer.write(reply)

    async def _receive(self, key: str, attempt: str, *details: str) -> bytes:
        attempt_id, idempotency_key, treatment, sent_at = details
        mishap, stage = (None, None) if treatment == "spared" else self.take_trouble()
        request = Request(key, int(attempt), attempt_id, idempotency_key)
        return await self.pay(request, float(sent_at), mishap, stage)

    def take_trouble(self) -> tuple[Mishap | None, Stage | None]:
        """What a fault has in store for the next request."""
        if mishap := self.mishaps.take():
            return mishap, None
        stage = self.webhooks.take()
        return stage.mishap if stage else None, stage

    async def _read(self, key: str, page: int) -> bytes:
        now = true_time()
        if self.pause_to_ask_for:
            self._paused_at, self._paused_until = now, now + self.pause_to_ask_for
            self.pause_to_ask_for = 0
        is_paused = now < self._paused_until
        self._journal.add(Read(key, now, self._paused_at if is_paused else None))
        if is_paused:
            return http_reply(429, retry_after=math.ceil(self._paused_until - now))
        if held := self.held_read:
            held.arrived.set()
            await held.released.wait()
        return self._look_up(key, page)

    def _look_up(self, key: str, page: int) -> bytes:
        if self.reads_to_fail:
            self.reads_to_fail -= 1
            return http_reply(503)
        shown = [(key, receipt) for receipt in self.books.receipts(key, true_time())]
        resume_at, answered = None, _SHARDS
        if key in self.hidden:
            shown, answered = [], _SHARDS - 1
        elif odd := self._odd.get(key):
            odd.was_read.set()
            if odd.kind is Listing.PARTIAL:
                shown, answered = [], _SHARDS - 1
                if true_time() > odd.until:
                    del self._odd[key]
            elif page < _PAGES:
                shown = [
                    e for e in islice(self.books.since(0), 2 * page, 2 * page + 2) if e[0] != key
                ]
                resume_at = str(page + 1)
        # No verifier could guess from these names that something is left out.
        body = {
            "data": [{"id": receipt, "payment": paid} for paid, receipt in shown],
            "resume_at": resume_at,
            "shards": {"asked": _SHARDS, "answered": answered},
        }
        return http_reply(200, json.dumps(body).encode())

    async def pay(
        self, request: Request, sent_at: float, mishap: Mishap | None, stage: Stage | None
    ) -> bytes:
        """Its delays count from the send, so that a busy machine cannot stretch them."""
        key, received_at, paid_at = request.key, true_time(), sent_at
        match mishap:
            case Mishap.REQUEST_DROPPED:
                return b""
            case Mishap.THROTTLED | Mishap.ERROR_BEFORE:
                await self.webhooks.tell(request, None, mishap, stage)
                return http_reply(429 if mishap is Mishap.THROTTLED else 503)
            case Mishap.REQUEST_DELAYED:
                paid_at += _DELAY_SECONDS
                await asyncio.sleep(paid_at - received_at)
        shown_from = paid_at + self._random.uniform(0, _LONGEST_LAG_SECONDS)
        receipt = self.books.add(key, true_time(), shown_from)
        self._journal.add(Act(key, request.attempt, receipt, received_at, request.try_id))
        is_for_a_verifier = not (stage or self.webhooks.has_refused(key) or key in self._odd)
        if mishap is Mishap.REPLY_DROPPED and self._odd_to_come and is_for_a_verifier:
            odd = self._odd[key] = self._odd_to_come.popleft()
            # So that it also meets a read whose absence would be final.
            odd.until = received_at + ABSENCE_IS_FINAL_AFTER + 2
            return b""
        await self.webhooks.tell(request, receipt, mishap, stage)
        match mishap:
            case Mishap.REPLY_DROPPED:
                return b""
            case Mishap.ERROR_AFTER:
                return http_reply(500)
            case Mishap.REPLY_DELAYED:
                await asyncio.sleep(_DELAY_SECONDS)
        return http_reply(200, b'{"id": "%s"}' % receipt.encode())
