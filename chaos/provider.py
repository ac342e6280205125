"""A provider that pays for every request that reaches it, and shows its payments late.

It knows no idempotency key. If it did, it would hide the duplicates that the run looks for.
"""

import asyncio
import json
import random
from collections import defaultdict, deque
from contextlib import closing, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from urllib.parse import parse_qsl, urlsplit

from chaos.logs import Act, true_time
from chaos.mishaps import Mishap, Mishaps, http_reply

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


class Provider:
    def __init__(self, seed: str) -> None:
        self.acts: list[Act] = []
        self.mishaps = Mishaps()
        self.reads_to_fail = 0
        self._random = random.Random(seed)
        self._shown_from: dict[str, list[tuple[float, Act]]] = defaultdict(list)
        self._odd_to_come: deque[_OddListing] = deque()
        self._odd: dict[str, _OddListing] = {}

    async def list_oddly(self, kind: Listing) -> None:
        """Lose a payment's reply, and list that payment so. Returns once a verifier has met it."""
        self._odd_to_come.append(odd := _OddListing(kind))
        while odd in self._odd_to_come:
            await self.mishaps.arm(Mishap.REPLY_DROPPED).wait()
        await odd.was_read.wait()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError):
            method, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
            query = dict(parse_qsl(urlsplit(target).query))
            key = query["payment"]
            if method == "GET":
                writer.write(self._look_up(key, int(query.get("page", 1))))
            else:
                mishap = None if "spared" in query else self.mishaps.take()
                attempt, sent_at = int(query["attempt"]), float(query["sent_at"])
                writer.write(await self._pay(key, attempt, sent_at, mishap))

    def _look_up(self, key: str, page: int) -> bytes:
        if self.reads_to_fail:
            self.reads_to_fail -= 1
            return http_reply(503)
        shown = [act for at, act in self._shown_from[key] if at <= true_time()]
        resume_at, answered = None, _SHARDS
        if odd := self._odd.get(key):
            odd.was_read.set()
            if odd.kind is Listing.PARTIAL:
                shown, answered = [], _SHARDS - 1
                if true_time() > odd.until:
                    del self._odd[key]
            elif page < _PAGES:
                shown = [act for act in self.acts[2 * page : 2 * page + 2] if act.key != key]
                resume_at = str(page + 1)
        # No verifier could guess from these names that something is left out.
        body = {
            "data": [{"id": act.receipt, "payment": act.key} for act in shown],
            "resume_at": resume_at,
            "shards": {"asked": _SHARDS, "answered": answered},
        }
        return http_reply(200, json.dumps(body).encode())

    async def _pay(self, key: str, attempt: int, sent_at: float, mishap: Mishap | None) -> bytes:
        """Its delays count from the send, so that a busy machine cannot stretch them."""
        received_at, paid_at = true_time(), sent_at
        match mishap:
            case Mishap.REQUEST_DROPPED:
                return b""
            case Mishap.THROTTLED:
                return http_reply(429)
            case Mishap.ERROR_BEFORE:
                return http_reply(503)
            case Mishap.REQUEST_DELAYED:
                paid_at += _DELAY_SECONDS
                await asyncio.sleep(paid_at - received_at)
        self.acts.append(act := Act(key, attempt, f"re_{len(self.acts)}", received_at))
        self._shown_from[key].append((paid_at + self._random.uniform(0, _LONGEST_LAG_SECONDS), act))
        match mishap:
            case Mishap.REPLY_DROPPED:
                if self._odd_to_come and key not in self._odd:
                    odd = self._odd[key] = self._odd_to_come.popleft()
                    # So that it also meets a read whose absence would be final.
                    odd.until = received_at + ABSENCE_IS_FINAL_AFTER + 2
                return b""
            case Mishap.ERROR_AFTER:
                return http_reply(500)
            case Mishap.REPLY_DELAYED:
                await asyncio.sleep(_DELAY_SECONDS)
        return http_reply(200, json.dumps({"id": act.receipt}).encode())
