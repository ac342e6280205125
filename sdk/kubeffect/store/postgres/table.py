"""The `Table` of `store/table.py`, and what retention needs beyond it."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.store.deadline import Deadline
from kubeffect.store.postgres import Argument
from kubeffect.store.postgres.queries import PAGE_SIZE
from kubeffect.store.postgres.store import content_of
from kubeffect.store.reads import listed

if TYPE_CHECKING:
    from kubeffect.store.postgres.database import Database

# Each try gets half.
_BATCH_SECONDS, _FULL_PASS_SECONDS = 120, 1800


class PostgresTable:
    def __init__(self, database: "Database") -> None:
        self._database = database

    def namespaces(self) -> list[str]:
        return self._database.hello().served

    def note_seed(self, namespace: str) -> None:
        self._database.read("note_seed", namespace)

    def get(self, namespace: str, names: Sequence[str]) -> Iterator[Effect]:
        for some in _pages(names):
            yield from (listed(Effect, item) for item in self._ask("get_effects", namespace, some))

    def create(self, namespace: str, effects: Iterable[Effect]) -> set[str]:
        members = (f"{json.dumps(each.metadata.name)}:{content_of(each)}" for each in effects)
        return set(self._ask("create_effects", namespace, f"{{{','.join(members)}}}"))

    def by_idempotency_keys(self, namespace: str, keys: Collection[str]) -> Iterator[Effect]:
        for some in _pages(list(keys)):
            found = self._ask("find_by_idempotency_keys", namespace, _json(some))
            yield from (listed(Effect, item) for item in found)

    def tally(
        self, namespace: str, since: datetime | None
    ) -> Iterator[tuple[str, State, int, int, list[str]]]:
        start = since.isoformat() if since else None
        groups = self._ask("tally_effects", namespace, start, seconds=_FULL_PASS_SECONDS)
        for action, state, counted, seeded, others in groups:
            yield action, State(state), counted, seeded, others

    def old(
        self,
        namespace: str,
        cutoffs: Mapping[str, datetime],
        otherwise: datetime,
        after: str,
        size: int,
    ) -> tuple[list[Json], str]:
        """A page of the settled rows that were created by their action's cutoff. It may be empty.

        Also returns where the next page begins, which is empty after the last.
        """
        by_action = _json({action: cutoff.timestamp() for action, cutoff in cutoffs.items()})
        arguments = namespace, by_action, str(otherwise.timestamp()), after or "(0,0)", size
        items, last = self._database.read("find_old", *arguments, deadline=Deadline(_BATCH_SECONDS))
        return json.loads(items or "[]"), last or ""

    def delete(self, namespace: str, effects: Iterable[Effect]) -> set[str]:
        """The names of those that were unchanged. It is sent once, since its reasons may lapse."""
        versions = _json({each.metadata.name: each.metadata.resource_version for each in effects})
        (names,) = self._database.call("delete_effects", namespace, versions)
        return set(json.loads(names or "[]"))

    def _ask(self, function: str, *arguments: Argument, seconds: int = _BATCH_SECONDS) -> list[Any]:
        (text,) = self._database.read(function, *arguments, deadline=Deadline(seconds))
        found: list[Any] = json.loads(text or "[]")
        return found


def _pages(items: Sequence[str]) -> Iterator[list[str]]:
    return (list(items[start : start + PAGE_SIZE]) for start in range(0, len(items), PAGE_SIZE))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
