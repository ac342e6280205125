"""Queues that follow their store, so that a long one opens as fast as a short one.

No list comes oldest first, so the first page takes a read of every Effect that needs attention.
That is done once, as the first person to ask. Others share it, once the cluster has said that they
may list the same Effects. It ends with that person's session or rights, and the next to ask starts
anew. A queue is only for finding things: every decision reads its Effect again.

Feeds and cached lists may be behind, and each other's order is unknown. So a change may add an
item, but it takes a read to remove one. Any error ends the queue, and is shown in its place.
"""

import logging
import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

from kubeffect.api.effect import Effect
from kubeffect.concurrency import ticks
from kubeffect.core.effects.transitions import has_lapsed, has_live_lease
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import InvalidCall, SetupError
from kubeffect.services import access, query
from kubeffect.services.feed import Address, Feed, address
from kubeffect.services.queue.items import Item, Snapshot
from kubeffect.store import mirrored
from kubeffect.store.errors import StoreError, Unreadable

log = logging.getLogger("kubeffect")

MAX_ITEMS = 50_000
IDLE_SECONDS = 15 * 60
_POLL_SECONDS = 0.1
_REVIEW_SECONDS = 5
# A broken feed only falls silent. Lists make up for that, and take a fiftieth of the time.
_RELIST_SECONDS, _RELIST_FACTOR = 30, 50
# After a list that was too long.
_REST_SECONDS = 120
# Past this, one list is cheaper than a read of each.
_MAX_READS = 500


def needing_attention(
    ledger: LedgerContext, namespace: str | None
) -> tuple[LedgerContext, query.EffectFilter]:
    """In a namespace, or in all."""
    chosen = query.EffectFilter(needs_attention=True, everywhere=namespace is None)
    return ledger.in_namespace(namespace) if namespace else ledger, chosen


class LiveQueues:
    def __init__(self) -> None:
        self._queues: dict[str | None, _LiveQueue] = {}
        self._lock = threading.Lock()

    def read(
        self,
        ledger: LedgerContext,
        namespace: str | None,
        is_signed_in: Callable[[], bool],
        timeout: float,
    ) -> Snapshot | None:
        """`None` while it is first read. The caller has checked that this person may list it."""
        with self._lock:
            now = ticks()
            self._queues = {name: q for name, q in self._queues.items() if q.is_worth_keeping(now)}
            if (queue := self._queues.get(namespace)) is None or now >= queue.serves_until:
                error = queue.error_for(ledger) if queue else None
                queue = self._queues[namespace] = _LiveQueue(ledger, namespace, is_signed_in, error)
        return queue.snapshot(ledger, timeout)


class _Whereabouts(NamedTuple):
    """It changes when a namespace begins or ends a move to the other store."""

    served: list[str]
    is_on_rows: bool
    mirrored: list[str]


class _Moved(Exception):
    pass


class _LiveQueue:
    def __init__(
        self,
        ledger: LedgerContext,
        namespace: str | None,
        is_signed_in: Callable[[], bool],
        error: Exception | None,
    ) -> None:
        """`error` ended its forerunner, perhaps unseen, and is shown until a list is whole."""
        self.serves_until, self.error = math.inf, error
        self._owner, self._namespace, self._is_signed_in = ledger, namespace, is_signed_in
        self._ledger, self._chosen = needing_attention(ledger, namespace)
        self._items: dict[Address, Item] = {}
        self._running: dict[Address, Effect] = {}
        self._unsure: set[Address] = set()
        self._unreadable: set[Address] = set()
        self._whereabouts: _Whereabouts | None = None
        self._snapshot: Snapshot | None = None
        self._asked_at = self._review_at = self._list_at = ticks()
        self._lock, self._has_answer = threading.Lock(), threading.Event()
        threading.Thread(target=self._run, name="kubeffect-queue", daemon=True).start()

    def is_worth_keeping(self, now: float) -> bool:
        """One that has ended still has its error to tell."""
        return now < max(self.serves_until, self._asked_at + _REST_SECONDS)

    def error_for(self, reader: LedgerContext) -> Exception | None:
        """One person's lost rights are nothing to another, who starts anew at the next look."""
        error = self.error
        is_personal = isinstance(error, StoreError) and not error.is_transient
        return error if reader is self._owner or not is_personal else None

    def snapshot(self, reader: LedgerContext, timeout: float) -> Snapshot | None:
        self._asked_at = ticks()
        has_answer = self._has_answer.wait(timeout)
        with self._lock:
            if error := self.error_for(reader):
                raise error.with_traceback(None)
            if not has_answer or self.serves_until < math.inf or not self._whereabouts:
                return None
            if self._snapshot is None:
                self._snapshot = Snapshot.of(self._items.values())
            mirrors, unreadable = self._whereabouts.mirrored, sorted(self._unreadable)
            return self._snapshot._replace(mirrored=mirrors, unreadable=unreadable)

    def _run(self) -> None:
        error = None
        try:
            self._follow()
        except _Moved:
            pass
        except Exception as raised:
            if not isinstance(raised, StoreError | InvalidCall | SetupError):
                log.exception("The queue failed")
            error = raised.with_traceback(None)
        with self._lock:
            self.error, self._items, self._snapshot = error, {}, None
            is_too_long = isinstance(error, InvalidCall)
            self.serves_until = ticks() + _REST_SECONDS if is_too_long else -math.inf
        self._has_answer.set()

    def _follow(self) -> None:
        self._review()
        store = self._ledger.store
        queries = [replace(each, may_be_stale=True) for each in self._chosen.queries(self._ledger)]
        feed = Feed(store, queries, self._list_soon, rereads=False, on_unreadable=self._leave_out)
        with feed:
            self._list()
            if self._namespace and not self._items:
                query.require_namespace(self._ledger)
            self.error = None
            self._has_answer.set()
            while self._is_signed_in() and ticks() - self._asked_at < IDLE_SECONDS:
                if ticks() >= self._list_at or len(self._unsure) > _MAX_READS:
                    self._list()
                self._read_unsure()
                if ticks() >= self._review_at:
                    self._review()
                for place, effect in feed.poll(_POLL_SECONDS):
                    self._hear(place, effect)

    def _review(self) -> None:
        """Raises if the store is away, the right is lost, or the records are elsewhere."""
        ledger, namespace = self._ledger, self._namespace
        access.require(ledger, "watch", namespace)
        found = _Whereabouts(
            ledger.router.served() if ledger.router else [],
            bool(namespace and ledger.rows_of(namespace)),
            mirrored.namespaces(ledger.store, namespace),
        )
        if self._whereabouts not in (None, found):
            raise _Moved
        self._whereabouts, self._review_at = found, ticks() + _REVIEW_SECONDS

    def _list_soon(self) -> Iterable[Effect]:
        """Not within the feed, which would keep an outage to itself."""
        self._list_at = ticks()
        return ()

    def _list(self) -> None:
        began = ticks()
        listed: dict[Address, Item] = {}
        unreadable: set[Address] = set()
        self._running, self._unsure = {}, set()
        for effect in query.candidates(
            self._ledger, self._chosen, cached=True, on_unreadable=unreadable.add
        ):
            if item := self._item(address(effect), effect):
                listed[address(effect)] = item
                self._require_room(len(listed))
        self._review()
        with self._lock:
            self._unreadable = unreadable
        places, shown = listed.keys() | self._items.keys(), self._items
        news = {
            place: listed.get(place) for place in places if listed.get(place) != shown.get(place)
        }
        if self._has_answer.is_set() and len(news) <= _MAX_READS:
            self._unsure = set(news)
        else:
            self._show(news)
        self._list_at = ticks() + max(_RELIST_SECONDS, _RELIST_FACTOR * (ticks() - began))

    def _hear(self, place: Address, effect: Effect | None) -> None:
        """Every ordinary call passes through, and must not cost a read."""
        with self._lock:
            self._unreadable.discard(place)
        if item := self._item(place, effect):
            self._show({place: item})
        elif place in self._items:
            self._unsure.add(place)

    def _leave_out(self, place: Address) -> None:
        with self._lock:
            self._unreadable.add(place)

    def _read(self, place: Address) -> Effect | None:
        try:
            return self._ledger.store.get(Effect, *place, self._ledger.deadline())
        except Unreadable:
            self._leave_out(place)
            return None

    def _read_unsure(self) -> None:
        now = self._ledger.now()
        # No change tells of a lapse while the operator is down.
        self._unsure.update(place for place, e in self._running.items() if has_lapsed(e, now))
        places, self._unsure = self._unsure, set()
        read = {place: self._read(place) for place in places}
        if not all(read.values()):  # A move looks like a deletion.
            self._review()
        self._show({place: self._item(place, effect) for place, effect in read.items()})

    def _item(self, place: Address, effect: Effect | None) -> Item | None:
        """It also notes whose lease may lapse."""
        now = self._ledger.now()
        self._running.pop(place, None)
        if effect and has_live_lease(effect, now):
            self._running[place] = effect
        return Item.of(effect, now) if effect else None

    def _show(self, news: dict[Address, Item | None]) -> None:
        with self._lock:
            for place, item in news.items():
                if self._items.pop(place, None) != item:
                    self._snapshot = None
                if item:
                    self._items[place] = item
        self._require_room(len(self._items))

    def _require_room(self, count: int) -> None:
        if count > MAX_ITEMS:
            scope = f"-n {self._namespace}" if self._namespace else "-A"
            raise InvalidCall(
                f"More than {MAX_ITEMS:,} Effects need attention, which is too many for one "
                "queue. An engineer must settle some with a verifier or a file. They are counted "
                f"again every {_REST_SECONDS // 60} minutes.",
                reason="TooMany",
                command=f"kubeffect list --summary {scope}",
            )
