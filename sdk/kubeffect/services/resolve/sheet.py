"""The CSV that `list` writes for a person to fill in, and that `resolve -f` reads back.

A row is identified by `namespace` and `name`. `key` is there to be read: a spreadsheet may turn it
into a number or a date. `attempt` and `seen`, the length of the history, say what its reader saw.
`uid` tells the Effect from one of the same name in another cluster, or from a later one in this.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from kubeffect.api.effect import Effect
from kubeffect.api.times import format_time
from kubeffect.core.effects.attention import attention_of
from kubeffect.core.effects.transitions import known_state
from kubeffect.core.messages.display import visible
from kubeffect.services.query import since

# The two that every row needs come last, where a script can append to them.
_TO_FILL_IN = ("result", "permanent", "outcome", "reason")
COLUMNS = (
    *("namespace", "name", "action", "key", "state", "attention", "since"),
    *("idempotency_key", "arguments", "uid", "attempt", "seen", *_TO_FILL_IN),
)

# A spreadsheet computes what starts with one of these, and hides a leading apostrophe.
_FORMULA = r"""[ "]*[-=+@\uff0d\uff1d\uff0b\uff20]"""
_NEEDS_GUARD = re.compile(rf"{_FORMULA}|['\s]")
# Where semicolons separate cells, a formula may also start in the middle of ours.
_SPLITS_BEFORE_FORMULA = re.compile(rf";(?={_FORMULA})")
_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")


def escape(text: str) -> str:
    """One printable line that no spreadsheet takes for a formula."""
    line = _SPLITS_BEFORE_FORMULA.sub(r"\\x3b", visible(text.replace("\\", "\\\\")))
    return f"'{line}" if _NEEDS_GUARD.match(line) else line


def unescape(cell: str) -> str:
    """The inverse of `escape`. It also takes a cell whose apostrophe a spreadsheet has dropped."""
    if cell.startswith("'") and _NEEDS_GUARD.match(cell, 1):
        cell = cell[1:]
    return _ESCAPE.sub(lambda found: found[0].encode().decode("unicode_escape"), cell)


class Extra(NamedTuple):
    """More columns to be read."""

    columns: tuple[str, ...]
    cells: Callable[[Effect], tuple[str, ...]]


_NO_EXTRA = Extra((), lambda _: ())


def lines(effects: Iterable[Effect], now: datetime, extra: Extra = _NO_EXTRA) -> Iterator[str]:
    yield header(extra)
    yield from (row(effect, now, extra) for effect in effects)


def header(extra: Extra) -> str:
    return line((*COLUMNS[: -len(_TO_FILL_IN)], *extra.columns, *_TO_FILL_IN))


def row(effect: Effect, now: datetime, extra: Extra) -> str:
    return line((*_cells(effect, now), *extra.cells(effect), *("" for _ in _TO_FILL_IN)))


def _cells(effect: Effect, now: datetime) -> tuple[str, ...]:
    meta, spec, attempt = effect.metadata, effect.spec, effect.spec.attempt
    return (
        *(meta.namespace, meta.name, spec.action, spec.key),
        known_state(effect, now),
        attention_of(effect, now) or "",
        format_time(since(effect, now).replace(microsecond=0)),
        attempt.idempotency_key,
        json.dumps(attempt.arguments, ensure_ascii=False) if attempt.arguments else "",
        effect.record_id or "",
        *(str(attempt.number), str(len(effect.status.history))),
    )


def line(cells: Iterable[str]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(map(escape, cells))
    return text.getvalue()
