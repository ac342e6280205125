"""A store's change feed as a series of readings, which goes on through gaps and outages."""

import queue
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

from kubeffect.api.effect import Effect
from kubeffect.concurrency import ticks
from kubeffect.signals import TICK_SECONDS
from kubeffect.store.errors import StoreError
from kubeffect.store.protocol import Change, EffectQuery, Store

Address = tuple[str, str]
"""An Effect's namespace and name."""
Reading = tuple[Address, Effect | None]
"""`None` if it was deleted."""


def address(effect: Effect) -> Address:
    return effect.metadata.namespace, effect.metadata.name


@dataclass
class Feed:
    store: Store
    queries: Iterable[EffectQuery]
    after_gap: Callable[[], Iterable[Effect]]
    """Reads again whatever may have changed unseen."""
    is_wanted: Callable[[Address], bool] = lambda _: True
    rereads: bool = True
    """Without it, one that has left a query comes as if it were deleted."""
    on_unreadable: Callable[[Address], None] = lambda _: None
    """Without `rereads`, `poll` calls it after the reading of one that cannot be read."""

    def __post_init__(self) -> None:
        self._changes: queue.SimpleQueue[Change] = queue.SimpleQueue()
        self._has_gap = False
        self._stale: set[Address] = set()

    def __enter__(self) -> Self:
        with ExitStack() as following:
            for query in self.queries:
                following.enter_context(self.store.follow(query, self._note, self.note_gap))
            self._following = following.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._following.close()

    def note_gap(self) -> None:
        self._has_gap = True

    def refresh(self, places: Iterable[Address]) -> None:
        """The next poll reads these from the store."""
        self._stale.update(places)

    def poll(self, seconds: float = TICK_SECONDS) -> Iterator[Reading]:
        """What comes within `seconds`, or within a tick if that is sooner."""
        yield from self._catch_up()
        end = ticks() + min(seconds, TICK_SECONDS)
        with suppress(queue.Empty):
            while (left := end - ticks()) > 0:
                namespace, name, effect, is_unreadable = self._changes.get(timeout=left)
                if effect is None and self.rereads:
                    self._stale.add((namespace, name))
                else:
                    yield (namespace, name), effect
                    if is_unreadable:
                        self.on_unreadable((namespace, name))

    def _note(self, change: Change) -> None:
        if self.is_wanted((change.namespace, change.name)):
            self._changes.put(change)

    def _catch_up(self) -> Iterator[Reading]:
        """What an outage keeps from being read stays for the next time."""
        had_gap = self._has_gap
        try:
            if had_gap:
                self._has_gap = False
                yield from ((address(effect), effect) for effect in self.after_gap())
                had_gap = False
            for place in list(self._stale):
                effect = self.store.get(Effect, *place)
                self._stale.remove(place)
                yield place, effect
        except StoreError as error:
            if not error.is_transient:
                raise
            if had_gap:
                self.note_gap()
