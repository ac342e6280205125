"""Queues that follow their store, so that a long one opens as fast as a short one.

No list comes oldest first, so the first page takes a read of every Effect that needs attention.
That is done once, as the first person to ask. Others share it, once the cluster has said that they
may list the same Effects. It ends with that person's session or rights, and the next to ask starts
anew. A queue is only for finding things: every decision reads its Effect again.
"""

import threading
from collections.abc import Callable, Iterable

from kubeffect.api.effect import Effect, State
from kubeffect.concurrency import ticks
from kubeffect.core.effects.transitions import has_lapsed
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import InvalidCall
from kubeffect.services import access, query
from kubeffect.services.feed import Address, Feed, address
from kubeffect.services.queue.items import Item, Snapshot
from kubeffect.store import mirrored

MAX_ITEMS = 50_000
IDLE_SECONDS = 15 * 60
_POLL_SECONDS = 0.1
_REVIEW_SECONDS = 10
# The API server's cache may have been behind when it was read.
_RELIST_SECONDS = 10 * 60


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
            self._queues = {name: q for name, q in self._queues.items() if not q.has_ended}
            if (queue := self._queues.get(namespace)) is None:
                queue = self._queues[namespace] = _LiveQueue(ledger, namespace, is_signed_in)
        return queue.snapshot(timeout)


class _LiveQueue:
    def __init__(
        self, ledger: LedgerContext, namespace: str | None, is_signed_in: Callable[[], bool]
    ) -> None:
        self.has_ended = False
        self._ledger, self._chosen = needing_attention(ledger, namespace)
        self._namespace, self._is_signed_in = namespace, is_signed_in
        self._items: dict[Address, Item] = {}
        self._running: dict[Address, Effect] = {}
        self._mirrored: list[str] = []
        self._snapshot: Snapshot | None = None
        self._error: Exception | None = None
        self._asked_at = self._listed_at = ticks()
        self._lock, self._has_answer = threading.Lock(), threading.Event()
        threading.Thread(target=self._run, name="kubeffect-queue", daemon=True).start()

    def snapshot(self, timeout: float) -> Snapshot | None:
        self._asked_at = ticks()
        if not self._has_answer.wait(timeout):
            return None
        if self._error:
            raise self._error
        with self._lock:
            if self._snapshot is None or self._snapshot.mirrored != self._mirrored:
                self._snapshot = Snapshot.of(self._items.values(), self._mirrored)
            return self._snapshot

    def _run(self) -> None:
        try:
            self._follow()
        except Exception as error:  # Whoever waits for it is told.
            self._error = error
            self._has_answer.set()
        finally:
            self.has_ended = True

    def _follow(self) -> None:
        on_rows, reviewed_at = self._review(), ticks()
        queries = self._chosen.queries(self._ledger)
        # Every ordinary call passes through, and must not cost a read.
        feed = Feed(self._ledger.store, queries, self._list, is_worth_a_read=self._is_shown)
        with feed:
            feed.note_gap()
            while self._is_signed_in() and ticks() - self._asked_at < IDLE_SECONDS:
                for place, effect in feed.poll(_POLL_SECONDS):
                    self._note(place, effect)
                self._note_lapses()
                if ticks() - self._listed_at > _RELIST_SECONDS:
                    feed.note_gap()
                if ticks() - reviewed_at > _REVIEW_SECONDS:
                    if self._review() != on_rows:  # A namespace has moved to the other store.
                        return
                    reviewed_at = ticks()

    def _review(self) -> list[str]:
        """A feed that fails only falls silent, so this raises for it. Returns what is on rows."""
        ledger = self._ledger
        access.require(ledger, "watch", self._namespace)
        on_rows = ledger.router.served() if ledger.router else []
        self._mirrored = mirrored.namespaces(ledger.store, self._namespace)
        return on_rows

    def _is_shown(self, place: Address) -> bool:
        return place in self._items

    def _list(self) -> Iterable[Effect]:
        missing = {*self._items, *self._running}
        for effect in query.candidates(self._ledger, self._chosen, cached=True):
            missing.discard(address(effect))
            self._note(address(effect), effect)
        for place in missing:
            self._note(place, None)
        self._listed_at = ticks()
        self._has_answer.set()
        return ()

    def _note(self, place: Address, effect: Effect | None) -> None:
        item = Item.of(effect, self._ledger.now()) if effect else None
        self._running.pop(place, None)
        if effect and not item and effect.status.state is State.EXECUTING:
            self._running[place] = effect
        with self._lock:
            if self._items.pop(place, None) != item:
                self._snapshot = None
            if item:
                self._items[place] = item
        if len(self._items) > MAX_ITEMS:
            scope = f"-n {self._namespace}" if self._namespace else "-A"
            raise InvalidCall(
                f"More than {MAX_ITEMS:,} Effects need attention, which is too many for one "
                "queue. An engineer must settle some with a verifier or a file.",
                reason="TooMany",
                command=f"kubeffect list --summary {scope}",
            )

    def _note_lapses(self) -> None:
        """No change tells of one while the operator is down."""
        now = self._ledger.now()
        for place, effect in list(self._running.items()):
            if has_lapsed(effect, now):
                self._note(place, effect)
