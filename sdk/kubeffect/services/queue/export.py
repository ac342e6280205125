"""A queue's doubts as the file that `resolve -f` reads, from the records as they are now."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from kubeffect.engine.context import LedgerContext
from kubeffect.services import query
from kubeffect.services.feed import Address, address
from kubeffect.services.queue.items import Item, Kind, Selection
from kubeffect.services.queue.live import needing_attention
from kubeffect.services.resolve import sheet


def doubts_as_csv(
    ledger: LedgerContext,
    namespaces: Iterable[str | None],
    chosen: Selection,
    is_wanted: Callable[[Address], bool] = lambda _: True,
) -> list[str]:
    """Oldest first, under a header. A file can clear neither a conflict nor a request."""
    chosen, rows = replace(chosen, kind=Kind.DOUBT), {}
    for namespace in namespaces:
        for effect in query.matching(*needing_attention(ledger, namespace), may_be_stale=True):
            item = Item.of(effect, ledger.now())
            if item and any(chosen.among([item])) and is_wanted(address(effect)):
                _header, line = sheet.lines([effect], ledger.now())
                rows[address(effect)] = item.order(), line
    return [*sheet.lines((), ledger.now()), *(line for _, line in sorted(rows.values()))]
