"""A queue's doubts as the file that `resolve -f` reads, from the records as they are now."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from kubeffect.api.effect import Effect
from kubeffect.core.effects.proposals import Stamp
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import InvalidCall
from kubeffect.services import query
from kubeffect.services.feed import address
from kubeffect.services.queue.items import Item, Kind, Selection
from kubeffect.services.queue.live import needing_attention
from kubeffect.services.resolve import sheet

# So that a file is refused after the same news as a page.
_STAMP = sheet.Extra(("stamp",), lambda effect: (str(Stamp.of(effect)),))
# A cached list comes whole, so a few impatient clicks on a long queue would use up the memory.
_one_at_a_time = threading.Lock()
# Each that waits holds one of the threads that serve the pages.
MAX_DOWNLOADS = 8
_places = threading.Semaphore(MAX_DOWNLOADS)


@contextmanager
def _turn() -> Iterator[None]:
    if not _places.acquire(blocking=False):
        raise InvalidCall("Other downloads are being made. Try again in a minute.", reason="Busy")
    try:
        with _one_at_a_time:
            yield
    finally:
        _places.release()


def queued(ledger: LedgerContext, namespaces: Iterable[str | None]) -> Iterator[Effect]:
    """Without those that cannot be read, of which the queue warns."""
    for namespace in namespaces:
        within, chosen = needing_attention(ledger, namespace)
        yield from query.candidates(within, chosen, cached=True, on_unreadable=lambda _: None)


def doubts_as_csv(ledger: LedgerContext, effects: Iterable[Effect], chosen: Selection) -> list[str]:
    """Oldest first, under a header. A file can clear neither a conflict nor a request."""
    chosen, rows = replace(chosen, kind=Kind.DOUBT), {}
    with _turn():
        for effect in effects:
            if (item := Item.of(effect, ledger.now())) and any(chosen.among([item])):
                rows[address(effect)] = item.order(), sheet.row(effect, ledger.now(), _STAMP)
    return [sheet.header(_STAMP), *(line for _, line in sorted(rows.values()))]
