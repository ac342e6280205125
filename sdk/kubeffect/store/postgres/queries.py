"""Finds rows, a page at a time, and follows their changes by asking again and again."""

import json
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from pydantic import ValidationError

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.concurrency import ticks
from kubeffect.store.deadline import Deadline
from kubeffect.store.errors import StoreError
from kubeffect.store.protocol import Change, EffectQuery

if TYPE_CHECKING:
    from kubeffect.store.postgres.database import Database

log = logging.getLogger("kubeffect")

PAGE_SIZE = 500
POLL_SECONDS = 0.1
_RETRY_SECONDS = 1
# Half the time for which the database remembers a deletion.
_LONGEST_PAUSE_SECONDS = 300

OPEN: Json = {"is_open": True}
"""Every row for which the operator or a person may have something to do."""
UNACKNOWLEDGED: Json = {"is_unacknowledged": True}
NEWS: Json = {"is_news": True}
"""Every row that has more to it than a first attempt's own outcome, or a seed."""


def criteria(query: EffectQuery) -> Json:
    given = {
        name: value
        for name, value in vars(query).items()
        if name not in ("namespace", "may_be_stale", "on_unreadable", "states")
        and value not in (None, False)
    }
    return given | ({"states": sorted(query.states)} if query.states else {})


def page(
    database: "Database", namespace: str, wanted: Json, after: str = "", size: int = PAGE_SIZE
) -> tuple[list[Json], str]:
    """By name. Also returns where the next page begins, which is empty after the last."""
    text = json.dumps(wanted, ensure_ascii=False)
    items, last = database.read("find_effects", namespace, text, after, size)
    return json.loads(items or "[]"), last or ""


def find(database: "Database", namespace: str, wanted: Json) -> Iterator[Json]:
    after = None
    while after != "":
        items, after = page(database, namespace, wanted, after or "")
        yield from items


def namespaces_of(database: "Database", namespace: str | None) -> list[str]:
    return [namespace] if namespace else database.hello().served


class RowChange(NamedTuple):
    namespace: str
    name: str
    is_deleted: bool
    body: Json | None
    """The row as it is now, if it matches."""


class Cursor:
    """A place in the database's changes. A row that was written twice since is told once."""

    def __init__(self, database: "Database", wanted: Json) -> None:
        self._database, self._wanted = database, json.dumps(wanted, ensure_ascii=False)
        self._snapshot: str | None = None
        self._lineage: str | None = None
        self._polled_at = ticks()

    def poll(self, namespaces: list[str]) -> list[RowChange] | None:
        """`None` if it cannot tell: at first, after a failure, or when far behind. Read again."""
        since, self._snapshot, began = self._snapshot, None, ticks()
        if began - self._polled_at > _LONGEST_PAUSE_SECONDS:
            since = None
        told, self._snapshot, lineage = self._database.call(
            "changes", namespaces, self._wanted, since
        )
        is_same_server, self._lineage, self._polled_at = lineage == self._lineage, lineage, began
        return [RowChange(*each) for each in json.loads(told)] if told and is_same_server else None

    def forget(self) -> None:
        self._snapshot = None


@contextmanager
def follow(
    database: "Database",
    query: EffectQuery,
    on_change: Callable[[Change], None],
    on_gap: Callable[[], None],
) -> Iterator[None]:
    follower, stopped = _Follower(database, query), threading.Event()
    Deadline().retry(lambda _: follower.poll())

    def run() -> None:
        pause = POLL_SECONDS
        while not stopped.wait(pause):
            try:
                changes, pause = follower.poll(), POLL_SECONDS
            except StoreError as error:
                if pause == POLL_SECONDS:
                    log.warning("Cannot follow the database, and will keep trying: %s", error)
                pause = _RETRY_SECONDS
                continue
            if changes is None:
                on_gap()
            for change in changes or ():
                on_change(change)

    threading.Thread(target=run, name="kubeffect-watch", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


class _Follower:
    """It remembers which rows match, to tell when one ceases to. COMMITTED never does."""

    def __init__(self, database: "Database", query: EffectQuery) -> None:
        self._database, self._query = database, query
        self._cursor = Cursor(database, criteria(query))
        self._namespaces: list[str] = []
        self._matching: set[tuple[str, str]] = set()
        changing = criteria(query).keys() - {"name", "action", "was_retried"}
        self._passing_states = set(State) if changing else set()
        if changing == {"states"}:
            self._passing_states = set(query.states) - {State.COMMITTED}

    def poll(self) -> list[Change] | None:
        try:
            namespaces = namespaces_of(self._database, self._query.namespace)
            told = self._cursor.poll(namespaces)
            if told is None or namespaces != self._namespaces:
                self._namespaces, self._matching = namespaces, set(self._listed(namespaces))
                return None
        except StoreError:
            self._cursor.forget()
            raise
        return [change for each in told if (change := self._change(each))]

    def _listed(self, namespaces: list[str]) -> Iterator[tuple[str, str]]:
        states = self._passing_states & set(self._query.states or State)
        wanted = criteria(replace(self._query, states=states))
        for namespace in namespaces if states else ():
            found = find(self._database, namespace, wanted)
            yield from ((namespace, body["metadata"]["name"]) for body in found)

    def _change(self, told: RowChange) -> Change | None:
        place = told.namespace, told.name
        did_match = place in self._matching
        self._matching.discard(place)
        if told.body is None:
            return Change(*place, None) if did_match or told.is_deleted else None
        if told.body["status"]["state"] in self._passing_states:
            self._matching.add(place)
        try:
            return Change(*place, Effect.model_validate(told.body))
        except ValidationError:
            return Change(*place, None, is_unreadable=True)
