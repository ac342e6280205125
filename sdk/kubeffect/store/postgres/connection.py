"""One statement on one connection, within a deadline. psycopg's cursors would wait for ever."""

import select
import selectors
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import pq

from kubeffect.concurrency import green_library, ticks
from kubeffect.store.errors import StoreError
from kubeffect.store.postgres import Row, errors
from kubeffect.store.postgres.errors import DatabaseUnavailable, DatabaseUnreachable, Refused

Connection = psycopg.Connection[Any]

_LONGEST_WAIT = 2_000_000  # `poll` counts milliseconds in 31 bits.

# libpq gives a refused connection no code, only the server's text.
_REFUSALS = {
    "authentication failed": "Unauthorized",
    "no password supplied": "Unauthorized",
    "no pg_hba.conf entry": "Unauthorized",
    "is not permitted to log in": "Unauthorized",
    "permission denied for database": "Forbidden",
    "does not exist": "BadDatabaseUrl",
    "no such database": "BadDatabaseUrl",
    "no such user": "Unauthorized",
    "connection is bad: invalid ": "BadDatabaseUrl",
    "bad value for connect_timeout": "BadDatabaseUrl",
    "invalid host name": "BadDatabaseUrl",
}


def connect(conninfo: str) -> Connection:
    try:
        return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)
    except psycopg.Error as error:
        text = summary(error)
    except UnicodeError:
        text = "invalid host name"
    # Out here, so that ours has no link to psycopg's error, which holds the password.
    if reason := next((why for sign, why in _REFUSALS.items() if sign in text), None):
        message = f"No connection to the database can be made: {text}. Check the database URL."
        raise Refused(reason, message)
    raise DatabaseUnreachable(text)


def summary(error: psycopg.Error) -> str:
    first = next(iter(str(error).splitlines()), type(error).__name__)
    return " ".join(first.removeprefix("connection failed: ").split())


def explained(error: psycopg.Error) -> StoreError:
    if error.sqlstate is None:
        return DatabaseUnavailable(summary(error))
    if error.diag.severity_nonlocalized in ("FATAL", "PANIC"):
        return errors.from_last_words(error.sqlstate, error.diag.message_primary or "")
    return errors.from_sqlstate(error.sqlstate, error.diag.message_primary or "")


def exchange(
    connection: Connection, statement: bytes, parameters: Sequence[bytes | None], end: float
) -> Row:
    """Its one row, once it has committed. The statement is unnamed, so PgBouncer can pass it on."""
    link, results = connection.pgconn, []
    sources: list[bytes | None] = []
    link.notice_handler = lambda notice: sources.append(
        notice.error_field(pq.DiagnosticField.SOURCE_FILE)
    )
    link.send_query_params(statement, parameters)
    while link.flush():
        _wait(link.socket, end, to_write=True)
        link.consume_input()
    try:
        while (result := _next_result(link, end)) is not None:
            results.append(result)
    except psycopg.OperationalError:
        # A server that dies says why first.
        if all(result.status == pq.ExecStatus.TUPLES_OK for result in results):
            raise
    # The commit follows the row, and may itself fail.
    if failed := next((r for r in results if r.status != pq.ExecStatus.TUPLES_OK), None):
        raise psycopg.errors.error_from_result(failed)
    # A commit whose wait for a replica was cancelled succeeds, with only a warning.
    if b"syncrep.c" in sources:
        raise psycopg.OperationalError("its commit may be on no replica")
    values = (results[0].get_value(0, column) for column in range(results[0].nfields))
    return [None if value is None else bytes(value).decode() for value in values]


def _next_result(link: pq.abc.PGconn, end: float) -> pq.abc.PGresult | None:
    while link.is_busy():
        _wait(link.socket, end)
        link.consume_input()
    return link.get_result()


def _wait(socket: int, end: float, *, to_write: bool = False) -> None:
    seconds = max(end - ticks(), 0)
    if hasattr(select, "poll") and not green_library():
        # One system call, where a selector makes four.
        poller = select.poll()
        poller.register(socket, select.POLLIN | (select.POLLOUT if to_write else 0))
        is_ready = bool(poller.poll(1000 * min(seconds, _LONGEST_WAIT)))
    else:
        with selectors.DefaultSelector() as selector:
            selector.register(socket, selectors.EVENT_READ | selectors.EVENT_WRITE * to_write)
            is_ready = bool(selector.select(seconds))
    if not is_ready:
        raise psycopg.errors.ConnectionTimeout("no answer came in time")
