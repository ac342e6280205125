"""The rows of a file of resolutions, checked without asking the store."""

import re
from dataclasses import dataclass, replace
from typing import IO

from kubeffect.api.base import is_name, is_namespace
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.effects.proposals import Stamp
from kubeffect.services.resolve.inputs import Outcome, ResolutionInput
from kubeffect.services.resolve.sheet import unescape
from kubeffect.services.table import Fields, InvalidTable, Layout, Table, TableRow

MAX_ROWS = 50_000

OUTCOMES: dict[str, Outcome] = {
    "committed": "COMMITTED",
    "failed": "FAILED",
    "unknown": "AMBIGUOUS",
    "ambiguous": "AMBIGUOUS",
}
_TRUTHS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}


def _is_row(fields: Fields) -> bool:
    return fields.get("outcome", "").casefold() in OUTCOMES or fields.get("attempt", "").isdigit()


LAYOUT = Layout(
    columns=(
        *("namespace", "name", "key", "uid", "attempt", "seen", "stamp"),
        *("outcome", "reason", "result", "permanent", "newIdempotencyKey"),
    ),
    is_header=lambda columns: "outcome" in columns and bool(columns & {"name", "key"}),
    header="outcome, and name or key",
    is_row=_is_row,
)


@dataclass(frozen=True)
class Row:
    line: int
    namespace: str
    name: str
    key: str | None
    attempt: int
    seen: int | None
    given: ResolutionInput
    uid: str | None
    stamp: Stamp | None = None
    """All that was read, where the inbox showed it."""


@dataclass(frozen=True)
class Sheet:
    rows: list[Row]
    undecided: int
    """How many rows name an Effect and give no outcome."""


def read(
    source: IO[bytes],
    namespace: str,
    reason: str | None = None,
    only: bool = False,
    max_rows: int = MAX_ROWS,
    start_from: str = "`kubeffect list -o csv`",
) -> Sheet:
    """`namespace` and `reason` are for rows that give none. `only` refuses any other namespace."""
    rows: dict[tuple[str, str], Row] = {}
    undecided = 0

    def take(found: TableRow) -> None:
        nonlocal undecided
        if not found.fields.get("outcome", "").strip():
            undecided += any(found.fields.get(column, "").strip() for column in ("name", "key"))
            return
        row = _row(found, namespace, reason)
        first = rows.setdefault((row.namespace, row.name), row)
        if (first.attempt, first.given) != (row.attempt, row.given):
            raise ValueError(f"line {first.line} says something else of the same Effect.")
        if len(rows) > max_rows:
            raise InvalidTable(f"it has more than {max_rows:,} rows with an outcome. Split it.")

    table = Table(source, replace(LAYOUT, header=f"{LAYOUT.header}. Start from {start_from}"))
    if table.is_empty:
        raise InvalidTable("it is empty.")
    table.for_each(take)
    if not rows:
        raise InvalidTable("no row has an outcome. Fill in committed, failed or unknown.")
    if only and (stray := next((r for r in rows.values() if r.namespace != namespace), None)):
        where = f"line {stray.line} is for the namespace {stray.namespace}"
        raise InvalidTable(f"{where}, and -n says {namespace}. Leave out -n.")
    return Sheet(list(rows.values()), undecided)


def _row(found: TableRow, namespace: str, reason: str | None) -> Row:
    def cell(column: str) -> str:
        return found.fields.get(column, "").strip()

    said = cell("outcome")
    if (outcome := OUTCOMES.get(said.casefold())) is None:
        raise ValueError(f"the outcome {said!r:.40} is not committed, failed or unknown.")
    attempt = _number("attempt", cell("attempt"))
    if not attempt:
        # Without it, a second run could settle a retry that nobody has looked into.
        raise ValueError("the attempt is missing. Give the number of the one that you looked into.")
    namespace = cell("namespace").lower() or namespace
    if not namespace:
        raise ValueError("the namespace is missing. Give it in a column of that name.")
    if not is_namespace(namespace):
        raise ValueError(f"{namespace!r:.80} is not a namespace.")
    key = found.fields.get("key") or None
    if key and not found.is_json:
        key = unescape(key)  # `list` wrote it. A reason is its author's own, backslashes and all.
    given = ResolutionInput(
        outcome,
        cell("reason") or reason or "",
        found.result(),
        new_idempotency_key=_truth(found, "newIdempotencyKey"),
        permanent=_truth(found, "permanent"),
    )
    name = _name(cell("name").lower(), key)
    seen, uid = _number("seen", cell("seen")), cell("uid").lower() or None
    stamp = Stamp.parse(cell("stamp").lower())
    if cell("stamp") and not (stamp and stamp.attempt == attempt):
        raise ValueError("its stamp or its attempt was changed. Copy both from the download.")
    return Row(found.line, namespace, name, key, attempt, seen, given, uid, stamp)


def _truth(found: TableRow, column: str) -> bool:
    truth = _TRUTHS.get(found.fields.get(column, "").strip().casefold())
    if truth is None:
        raise ValueError(f"{column} must be true, false or empty.")
    return truth


def _name(name: str, key: str | None) -> str:
    """The name comes first, because a spreadsheet rewrites a key such as 007 or 1E5."""
    if not name and key is None:
        raise ValueError("it gives an outcome, but no Effect's name or key.")
    if name and not is_name(name):
        raise ValueError(f"{name!r:.80} is not an Effect's name. A key goes under key.")
    return name or effect_name(key or "")


def _number(column: str, text: str) -> int | None:
    if not text:
        return None
    # Not 1.000, which is a thousand in much of the world.
    if not (whole := re.fullmatch(r"([0-9]{1,9})(?:[.,]00?)?", text)):
        raise ValueError(f"{column} is {text!r:.40}, which is not a whole number.")
    return int(whole[1])
