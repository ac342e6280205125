"""Rows in bulk, for the owner alone. These pass by the database's rules, and work in any phase."""

import json
from collections.abc import Callable, Collection, Iterator
from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.store.postgres import Phase, admin
from kubeffect.store.postgres.connection import Connection
from kubeffect.store.postgres.database import Database, decoded, encoded
from kubeffect.store.postgres.queries import PAGE_SIZE
from kubeffect.store.postgres.store import content_of
from kubeffect.store.reads import listed

Decide = Callable[[str, Effect | None, datetime], Effect | None]
"""Given a name, its row and the time, what to write. It keeps any uid and age that it has."""

_ROWS = "SELECT kubeffect.effect(r)::text FROM kubeffect.records r WHERE r.namespace = %s"


def count(database: Database, namespace: str, at_most: int) -> int:
    query = "SELECT count(*) FROM (SELECT FROM kubeffect.records WHERE namespace = %s LIMIT %s) r"
    with admin.transaction(database) as link:
        ((counted,),) = link.execute(query, [namespace, at_most]).fetchall()
    return int(counted)


def pages(database: Database, namespace: str) -> Iterator[list[Effect]]:
    after = ""
    while True:
        with admin.transaction(database) as link:
            page = _read(link, "r.name > %s ORDER BY r.name LIMIT %s", namespace, after, PAGE_SIZE)
        if not page:
            return
        yield page
        after = page[-1].metadata.name


def rewrite(
    database: Database, namespace: str, phase: Phase, names: Collection[str], decide: Decide
) -> list[Effect]:
    """One transaction, in which nobody else writes in the namespace. Returns what it wrote."""
    if not names:
        return []
    with admin.in_namespace(database, namespace) as link:
        admin.need_phase(link, namespace, phase)
        found = _read(link, "r.name = ANY (%s)", namespace, list(names))
        rows = {row.metadata.name: row for row in found}
        ((now,),) = link.execute("SELECT clock_timestamp()").fetchall()
        written = [new for name in names if (new := decide(name, rows.get(name), now))]
        _delete(link, namespace, [each.metadata.name for each in written])
        given = [
            {
                "name": each.metadata.name,
                "content": encoded(content_of(each)),
                "columns": _columns(each, rows.get(each.metadata.name), now),
            }
            for each in written
        ]
        link.execute(
            "INSERT INTO kubeffect.records SELECT r.*"
            " FROM json_to_recordset(%s::json) given (name text, content text, columns jsonb),"
            " jsonb_populate_record("
            "  kubeffect.as_row(%s, given.name, given.content::jsonb), given.columns) r",
            [json.dumps(given), namespace],
        )
    return written


def _columns(new: Effect, old: Effect | None, now: datetime) -> Json:
    meta = new.metadata
    columns: Json = {"uid": meta.uid, "generation": meta.generation}
    if meta.creation_timestamp:
        columns["created_at"] = meta.creation_timestamp.isoformat()
    if old:
        version = max(int(old.metadata.resource_version or 0) + 1, int(now.timestamp() * 1e6))
        generation = max((old.metadata.generation or 0) + 1, meta.generation or 0)
        columns |= {"version": version, "generation": generation}
    return {name: value for name, value in columns.items() if value is not None}


def delete(database: Database, namespace: str, names: list[str]) -> None:
    """Of a namespace that is closed, so that they are as they were read."""
    with admin.in_namespace(database, namespace) as link:
        admin.need_phase(link, namespace, "Closed")
        _delete(link, namespace, names)


def _delete(link: Connection, namespace: str, names: list[str]) -> None:
    query = "DELETE FROM kubeffect.records WHERE namespace = %s AND name = ANY (%s)"
    link.execute(query, [namespace, names])


def _read(link: Connection, condition: str, *parameters: object) -> list[Effect]:
    found = link.execute(f"{_ROWS} AND {condition}".encode(), parameters)
    return [listed(Effect, json.loads(decoded(text))) for (text,) in found]
