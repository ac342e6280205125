"""The rows of a file of evidence."""

import json
import re
from decimal import Decimal
from typing import IO, NamedTuple

from kubeffect.api.observation import Observed
from kubeffect.api.verifier import Strength
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.verification.pushed import Push
from kubeffect.services.evidence.inputs import push_of
from kubeffect.services.table import InvalidTable, Layout, Table, TableRow, looks_rewritten

MAX_ROWS = 100_000

_KEYS = {"key", "idempotency_key"}
_ARGUMENTS = "arguments"
_STRENGTHS = {strength.value.lower(): strength for strength in Strength}
_NULLS = ("", "NULL", r"\N")
# Taken for the provider's refusal, one of these would free the key.
_FILLERS = {
    *("", "0", "n", "na", "nan", "nil", "no", "none", "null", "undefined"),
    *("false", "true", "pending", "tbd", "unknown"),
}
# Grouped digits, a decimal comma, a currency sign, or an accountant's brackets.
_FORMATTED_NUMBER = re.compile(
    r"-?[0-9]{1,3}([,'\u2019\s][0-9]{3})+([.,][0-9]+)?|-?[0-9][0-9.]*,[0-9]+"
    r"|-?[0-9]{1,3}(\.[0-9]{3}){2,}|\([0-9][0-9.,]*\)"
    r"|-?[$€£¥]\s?-?[0-9][0-9.,\s]*|-?[0-9][0-9.,\s]*[$€£¥]"
)
_AS_TEXT = re.compile(r"""'.*|=".*\"""")

LAYOUT = Layout(
    columns=(
        *("key", "idempotency_key", "observed", "source", "strength", _ARGUMENTS, "result"),
        *("finality_ref", "finality_for", "namespace"),
    ),
    is_header=lambda names: "observed" in names and bool(names & _KEYS),
    header="observed, and key or idempotency_key. Add one",
    is_row=lambda fields: fields.get("observed", "").lower() in tuple(Observed),
    nested=_ARGUMENTS,
)


class Row(NamedTuple):
    line: int
    push: Push
    is_json: bool


class Rows(NamedTuple):
    rows: list[Row]
    ignored: list[str]
    """The columns that mean nothing here."""


def read(file: IO[bytes], namespace: str, source: str | None, strength: Strength | None) -> Rows:
    """`source` and `strength` are for rows that give none."""
    table = Table(file, LAYOUT)
    rows: list[Row] = []

    def take(row: TableRow) -> None:
        if (meant := _text(row, "namespace") or namespace).lower() != namespace:
            raise ValueError(f"it is for the namespace {meant!r:.80}, not {namespace}. Pass -n.")
        rows.append(Row(row.line, _push(row, source, strength), row.is_json))
        if len(rows) > MAX_ROWS:
            raise InvalidTable(f"it has more than {MAX_ROWS:,} rows. Split it.")

    table.for_each(take)
    return Rows(rows, list(table.ignored))


def _push(row: TableRow, source: str | None, strength: Strength | None) -> Push:
    if (observed := _text(row, "observed")) is None:
        raise ValueError("it has no observed. Fill that in, or remove a row such as a total.")
    if (source := _text(row, "source") or source) is None:
        raise ValueError("it has no source. Say where the evidence came from, or pass --source.")
    if (key := _text(row, "key")) is not None:
        effect_name(key)
    named, refusal = _text(row, "strength"), _text(row, "finality_ref")
    return push_of(
        key=key,
        idempotency_key=_text(row, "idempotency_key"),
        observed=observed.strip().lower(),
        source=source,
        strength=_STRENGTHS.get(named.lower(), named) if named else strength,
        arguments=_arguments(row),
        result=row.result(),
        finality_ref=None if _is_filler(refusal or "") else refusal,
        finality_for=_text(row, "finality_for"),
    )


def _is_filler(text: str) -> bool:
    return "".join(filter(str.isalnum, text)).lower() in _FILLERS


def _text(row: TableRow, column: str) -> str | None:
    text = row.fields.get(column, "")
    if row.is_json:
        return text or None
    if looks_rewritten(text := text.strip()):
        raise _rewritten(column, "looks as if a spreadsheet has rewritten it")
    return None if text in _NULLS else text


def _arguments(row: TableRow) -> dict[str, object]:
    whole = _text(row, _ARGUMENTS)
    arguments = _parsed(_ARGUMENTS, whole) if whole else {}
    if not isinstance(arguments, dict):
        raise ValueError('arguments must be a JSON object, such as {"amount": 4200}.')
    for column in row.fields:
        path = column.partition(".")[2]
        if path and (text := _text(row, column)) is not None:
            if path in arguments:
                raise ValueError(f"{column:.80} is also given in arguments. Keep one.")
            arguments[path] = _argument(column, text, is_exact=row.is_json)
    return arguments


def _argument(column: str, text: str, *, is_exact: bool) -> object:
    """A value that is only spelled differently would raise a Conflict for a person to resolve."""
    if text[0] in "[{":
        return _parsed(column, text)
    if is_exact:
        return text
    if _FORMATTED_NUMBER.fullmatch(text):
        raise _rewritten(column, "is a formatted number, and must be like 4200 or 4200.75")
    if _AS_TEXT.fullmatch(text):
        raise _rewritten(column, "has a spreadsheet's mark for text")
    return text.lower() if text in ("TRUE", "FALSE", "True", "False") else text


def _parsed(column: str, text: str) -> object:
    try:
        return json.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        raise ValueError(f"{column:.80} is not valid JSON. Check its quotes.") from None


def _rewritten(column: str, how: str) -> ValueError:
    return ValueError(f"{column:.80} {how}. Export it again, or use JSON Lines if it is right.")
