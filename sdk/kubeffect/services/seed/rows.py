"""The rows of a file of seeds. A seed under a wrong key protects nothing, so doubts refuse it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import IO, NamedTuple

from pydantic_core import from_json

from kubeffect.api.effect import ACTION_PATTERN, MAX_RESULT_BYTES, State
from kubeffect.api.policy import EffectPolicy
from kubeffect.core.effects.key_text import stray
from kubeffect.core.effects.keys import check_action, effect_name
from kubeffect.core.policy.evaluation import Denial, governing
from kubeffect.core.policy.key_shapes import key_shape
from kubeffect.core.seeds import Seed
from kubeffect.services.table import (
    Fields,
    InvalidTable,
    Layout,
    Table,
    TableRow,
    refuse_rewritten,
    rewritten,
)

MAX_ROWS = 100_000

# A text marker, a formula, a number made a decimal or cut to 15 digits, and text made a date.
_REWRITTEN_KEY = re.compile(
    r"""'.*|=".*"|[0-9]+[.,]00?|[0-9]{1,3}(,[0-9]{3})+|[0-9]{15}00+"""
    r"|[0-9]{1,2}-[A-Z][a-z]{2}(-[0-9]{2})?|[A-Z][a-z]{2}-[0-9]{2}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2,4}"
)
_NOT_DONE = set(State) - {State.COMMITTED}


def _is_row(fields: Fields) -> bool:
    return bool(fields.get("key") and re.fullmatch(ACTION_PATTERN, fields.get("action", "")))


LAYOUT = Layout(
    columns=("action", "key", "result", "namespace", "state"),
    is_header={"action", "key"}.issubset,
    header="action and key. Add one",
    is_row=_is_row,
)


class Row(NamedTuple):
    line: int
    seed: Seed


@dataclass
class Seeds:
    rows: list[Row] = field(default_factory=list)
    repeats: int = 0
    """How many rows name the key of an earlier one."""
    unstored: set[str] = field(default_factory=set)
    """The policies whose `storeResult: false` has dropped a result."""
    ignored: list[str] = field(default_factory=list)
    """The titles of columns that mean nothing here."""


def read(
    source: IO[bytes],
    namespace: str,
    policies: Sequence[EffectPolicy],
    *,
    keep_first: bool = False,
) -> Seeds:
    """`keep_first` allows a key to come again with another result."""
    table, seeds = Table(source, LAYOUT), Seeds()
    rows: dict[str, Row] = {}
    policy_of = cache(lambda action: governing(policies, action))

    def take(row: TableRow) -> None:
        action, key = _identity(row, namespace)
        policy = _allowing(policy_of(action), key, namespace)
        result = _result(row) if policy.spec.store_result else None
        if not policy.spec.store_result and row.fields.get("result", "").strip():
            seeds.unstored.add(policy.metadata.name)
        new = Row(row.line, Seed(action, key, result, policy.metadata.name))
        seeds.repeats += key in rows
        rows[key] = _merged(rows.get(key, new), new, keep_first=keep_first)
        if len(rows) > MAX_ROWS:
            raise InvalidTable(f"it has more than {MAX_ROWS:,} keys. Split it.")

    table.for_each(take)
    seeds.rows, seeds.ignored = list(rows.values()), table.ignored
    return seeds


def _identity(row: TableRow, namespace: str) -> tuple[str, str]:
    action, key = row.fields.get("action", "").strip(), row.fields.get("key", "")
    if not (action and key.strip()):
        raise ValueError(f"the {'key' if action else 'action'} is missing.")
    check_action(action)
    key = key if row.is_json else key.strip()
    effect_name(key)
    if not row.is_json:
        _refuse_changed(key)
    # A sheet from `kubeffect list` has these columns.
    if (state := row.fields.get("state", "").strip().upper()) in _NOT_DONE:
        raise ValueError(f"its state is {state}. Keep only the rows of work that was done.")
    if (meant := row.fields.get("namespace", "").strip()).lower() not in ("", namespace):
        raise ValueError(f"it is for the namespace {meant!r:.80}, not {namespace}. Pass -n.")
    return action, key


def _refuse_changed(key: str) -> None:
    if what := "a line break" if "\n" in key else stray(key):
        raise ValueError(f"the key holds {what}. If it is right, give it in JSON Lines.")
    refuse_rewritten(key, "key")
    if _REWRITTEN_KEY.fullmatch(key) or _is_misdecoded(key):
        raise rewritten(key, "key")


def _is_misdecoded(text: str) -> bool:
    """Excel opens UTF-8 as Windows-1252, and saves what it showed."""
    try:
        return text.encode("cp1252").decode() != text
    except UnicodeError:
        return False


def _allowing(policy: EffectPolicy | Denial, key: str, namespace: str) -> EffectPolicy:
    if isinstance(policy, Denial):
        raise ValueError(f"in the namespace {namespace}: {policy.message}")
    if policy.spec.key is not None and not key_shape(policy.spec.key)(key):
        raise ValueError(
            f"no call can have the key {key!r:.80}, because the policy {policy.metadata.name} "
            f"requires {policy.spec.key!r:.200}. Give the whole key, with : and % in a value "
            "written as %3A and %25."
        )
    return policy


def _result(row: TableRow) -> str | None:
    result = row.result()
    if result is not None and not _can_replay(result):
        raise ValueError(
            f"the result must be plain text or JSON, of at most {MAX_RESULT_BYTES:,} bytes. "
            'What starts with {, [ or " is read as JSON.'
        )
    return result


def _can_replay(result: str) -> bool:
    """By the parser that a caller will use, which is stricter than Python's own."""
    try:
        from_json(result, allow_inf_nan=False)
    except ValueError:
        return False
    return len(result.encode()) <= MAX_RESULT_BYTES


def _merged(first: Row, again: Row, *, keep_first: bool) -> Row:
    if first.seed.action != again.seed.action:
        raise ValueError(
            f"line {first.line} gives this key to the action {first.seed.action}. A key names one "
            "call in the whole namespace."
        )
    if first.seed.result is None:
        return Row(first.line, again.seed)
    if again.seed.result not in (None, first.seed.result) and not keep_first:
        raise ValueError(
            f"line {first.line} has this key with another result, so the call may have been made "
            "twice. Remove one of the rows, or pass --keep-first."
        )
    return first
