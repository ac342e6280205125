"""The `postgres` kind: the rows of one query, or what became of a transaction."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from typing import Any

import psycopg
from pydantic import JsonValue

from kubeffect.api.observation import Binding
from kubeffect.api.verifier import Criteria, PostgresSource, Transaction
from kubeffect.core.cel.program import CelError
from kubeffect.core.effects.transaction_fact import NOT_ALONE, SERVER_RUN
from kubeffect.core.verification.expressions import optional_expression
from kubeffect.core.verification.judge import Page, ReadError
from kubeffect.core.verification.templates import fill
from kubeffect_verifiers.documents import MAX_BYTES
from kubeffect_verifiers.excerpts import for_judge
from kubeffect_verifiers.job import Concurrency
from kubeffect_verifiers.postgres_client import Cursor, Database
from kubeffect_verifiers.reading import Reading

_TRANSACTION = re.compile(r"([0-9]{1,20})/([0-9.]+/[0-9.]+)")

# libpq gives no code for a failed connection, and its text quotes the DSN.
_CAUSES = (
    "authentication failed",
    "no password supplied",
    "no pg_hba.conf entry",
    "Connection refused",
    "does not support SSL",
    "certificate",
    "does not exist",
    "resolve host",
    "closed the connection",
)


def _criteria(source: PostgresSource) -> Criteria:
    if source.transaction is None:
        return source
    return Criteria(
        match="record.status == 'committed'",
        pending="record.status == 'in progress'",
        result=source.result,
        finality_ref="'transaction ' + body.id + ' aborted'",
    )


class PostgresReader:
    # Few, because libpq takes in a whole row before it can be weighed.
    concurrency = Concurrency(usual=4, most=8)

    def __init__(self, source: PostgresSource, timeout: timedelta) -> None:
        self.criteria = _criteria(source)
        self._source = source
        self._database = Database(source, timeout)

    def pages(self, binding: Binding, reading: Reading) -> Generator[Page, None, None]:
        source = self._source
        if source.transaction:
            read = partial(_transaction_status, _bound_transaction(source.transaction, binding))
        else:
            parameters = [fill(template, binding) for template in source.parameters or ()]
            read = partial(_settled_rows, source, parameters, binding, reading)
        try:
            with self._database.transaction(reading) as cursor:
                # Asked first, because a replica can be promoted after its rows were read.
                is_replica = _value(cursor, "SELECT pg_is_in_recovery()")
                reading.space()
                page = read(cursor)
        except psycopg.Error as error:
            raise ReadError(f"the read failed with {_cause(error)}") from None
        may_lag = is_replica and _selects_none(source, binding, page)
        yield page
        if may_lag:
            raise ReadError(
                "the server is a replica, which may lag, so its not found proves nothing"
            )

    def close(self) -> None:
        self._database.close()


def _settled_rows(
    source: PostgresSource,
    parameters: list[str],
    binding: Binding,
    reading: Reading,
    cursor: Cursor,
) -> Page:
    page = _rows(cursor, source, parameters, reading)
    if not _selects_none(source, binding, page):
        return page
    del page
    reading.memory.release()
    # A function takes its locks after the statement's snapshot. Now they are held.
    reading.admit()
    reading.space()
    return _rows(cursor, source, parameters, reading)


def _rows(cursor: Cursor, source: PostgresSource, parameters: list[str], reading: Reading) -> Page:
    query = (source.query or "").strip().removesuffix(";")
    row = f"substring(convert_to(row_to_json(r.*)::text, 'UTF8') FOR {MAX_BYTES + 1})"
    # A stream is one statement, whatever the text holds, and can be left before its end.
    stream = cursor.stream(f"SELECT {row} FROM (\n{query}\n) r", parameters, binary=True)
    with closing(stream):  # type: ignore[type-var]
        data = reading.memory.gather(_as_list(stream))
    rows = reading.memory.parse(data)
    assert isinstance(rows, list)
    return for_judge(source, Page(rows, rows), reading.memory)


def _as_list(rows: Iterator[tuple[bytes]]) -> Iterator[bytes]:
    yield b"["
    for number, (row,) in enumerate(rows):
        yield from (b",", row) if number else (row,)
    yield b"]"


def _bound_transaction(transaction: Transaction, binding: Binding) -> re.Match[str]:
    fact = binding.facts.get(transaction.fact)
    if fact is None:
        raise ReadError(f"the attempt did not bind the fact {transaction.fact}")
    if fact == NOT_ALONE:
        raise ReadError(
            "the attempt may have done more than one transaction's work, so no transaction's fate "
            "settles it. Look for what it did, and resolve it"
        )
    if not (bound := _TRANSACTION.fullmatch(str(fact))):
        raise ReadError(
            f"the fact {transaction.fact} is not the answer of the query under 'A lost COMMIT' in "
            "docs/reference/verifier-kinds.md. A plain pg_current_xact_id() is not enough: a crash "
            "or a failover can give its id to another transaction. Bind that answer in future. "
            "For this attempt, look for its rows and resolve it"
        )
    return bound


def _transaction_status(bound: re.Match[str], cursor: Cursor) -> Page:
    if _value(cursor, SERVER_RUN) != bound[2]:
        raise ReadError(
            "this is not the server that ran the transaction, or it has restarted since, "
            "so the id may mean another transaction"
        )
    status = _value(cursor, "SELECT pg_xact_status($1::xid8)", bound[1])
    if status is None:
        raise ReadError("the transaction is too old for the server to remember")
    record: JsonValue = {"id": bound[1], "status": status}
    return Page([] if status == "aborted" else [record], record)


def _value(cursor: Cursor, query: str, *parameters: str) -> Any:
    return cursor.execute(query, parameters).fetchall()[0][0]


def _selects_none(source: PostgresSource, binding: Binding, page: Page) -> bool:
    variables = {**binding.variables(), "body": page.body}
    with suppress(CelError):  # The judge reports it.
        select = optional_expression("select", source.select)
        rows = ({**variables, "record": row} for row in page.records)
        return not any(not select or select.holds(row) for row in rows)
    return False


def _cause(error: psycopg.Error) -> str:
    detail = error.sqlstate or next((cause for cause in _CAUSES if cause in str(error)), None)
    return f"{type(error).__name__} ({detail})" if detail else type(error).__name__
