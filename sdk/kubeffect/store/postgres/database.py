"""Calls the schema's functions: one statement each, in autocommit, with no session state."""

import json
import re
from collections.abc import Callable
from contextlib import closing
from functools import cache, partial

import psycopg
from psycopg_pool import PoolClosed

from kubeffect.api.base import Model
from kubeffect.concurrency import (
    NoThread,
    PerProcess,
    green_library,
    reraise_if_from_signal,
    ticks,
    unpatched,
)
from kubeffect.store.clock import ServerClock
from kubeffect.store.deadline import TIMEOUT, Deadline
from kubeffect.store.errors import StoreError
from kubeffect.store.outage import ConnectionBreaker
from kubeffect.store.postgres import Argument, Phase, Row, connection, errors, schema, url
from kubeffect.store.postgres.connection import Connection
from kubeffect.store.postgres.errors import DatabaseUnavailable
from kubeffect.store.postgres.pool import Pool

# PostgreSQL's text cannot hold a NUL, and a key may. U+FFFF begins an escape.
_NUL, _MARK = "\uffff\ufffe", "\uffff!"
_NUL_IN_JSON = re.compile(r"(?<!\\)((?:\\\\)*)\\u0000")
# These skip the time, which is costly to plan. A claim follows a fresh read of the policies.
_ON_EVERY_CALL = ("claim_first", "commit_first")
# The server is going away, or is not the one to talk to.
_LEAVE_AFTER = ("08", "57P", "KE001", "25006")


class Hello(Model):
    """What the database says of itself, and of the role that asks."""

    ledger: str
    role: str
    user: str | None
    granted: list[str]
    """Namespaces, or `*`."""
    phases: dict[str, Phase]
    """Of each granted namespace that it knows."""

    @property
    def served(self) -> list[str]:
        return [name for name, phase in self.phases.items() if phase in ("Open", "Closing")]


class Database:
    def __init__(self, address: str | Callable[[], str]) -> None:
        """A function gives the URL anew for each connection, so that a password can change."""
        self._connect = partial(_connect, address if callable(address) else lambda: address)
        self.clock = ServerClock()
        self._breaker = ConnectionBreaker()
        self._pools: PerProcess[dict[int, Pool]] = PerProcess(dict)
        self._hello: Hello | None = None

    def connect(self) -> Connection:
        """A connection of the caller's own, whatever the schema."""
        return self._connect()

    def known(self, deadline: Deadline | None = None) -> Hello:
        """As of the last `hello`, or of connecting."""
        return self._hello or self.hello(deadline)

    def hello(self, deadline: Deadline | None = None) -> Hello:
        return self._greeted(self.read("hello", deadline=deadline))

    def read(self, function: str, *arguments: Argument, deadline: Deadline | None = None) -> Row:
        """It is tried again until the deadline."""
        deadline = deadline or Deadline()
        deadline.when_late = DatabaseUnavailable
        return deadline.retry(lambda timeout: self.call(function, *arguments, timeout=timeout))

    def call(self, function: str, *arguments: Argument, timeout: float = TIMEOUT) -> Row:
        """Sent once. Its columns come as text."""
        end = ticks() + timeout
        try:
            return self._call(function, arguments, end)
        except psycopg.Error as error:
            failure = connection.explained(error)
            if error.sqlstate in errors.FORBIDDEN:
                self._hello = None  # The role may have been given another user name.
        raise failure

    def close(self) -> None:
        """The next call connects again."""
        for pool in list(self._pools.get().values()):
            self._leave(pool)

    def _call(self, function: str, arguments: tuple[Argument, ...], end: float) -> Row:
        try:
            pool, link = self._breaker.call(partial(self._take, end), end - ticks())
        except NoThread:
            # The process is exiting, or at a limit, and may still have an outcome to write.
            with closing(self._connect()) as link:
                self._greeted(self._exchange(link, "hello", (), end))
                return self._exchange(link, function, arguments, end)
        try:
            if not pool.is_greeted:
                self._greeted(self._exchange(link, "hello", (), end))
                pool.is_greeted = True
            return self._exchange(link, function, arguments, end)
        except BaseException as error:
            code = (error.sqlstate if isinstance(error, psycopg.Error) else None) or "08"
            is_idle = link.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE
            if code.startswith(_LEAVE_AFTER) or not is_idle:
                self._leave(pool)  # Its other connections are likely dead too.
            if code in errors.NO_SCHEMA and pool.is_greeted:
                pool.is_greeted = False  # The next try finds out what has become of it.
                raise DatabaseUnavailable("its schema has just changed") from None
            raise
        finally:
            pool.putconn(link)

    def _take(self, end: float) -> tuple[Pool, Connection]:
        # A greenlet's locks and threads serve only its own thread, and leases have theirs.
        thread = unpatched("_thread", "get_ident")() if green_library() else 0
        pools = self._pools.get()
        while True:
            pool = pools.get(thread) or pools.setdefault(thread, Pool(self._connect))
            try:
                return pool, pool.take(end)
            except PoolClosed:
                self._leave(pool)
            except BaseException as error:
                # A signal handler's exception may have cost the pool one of its connections.
                if pool.has_failed or not isinstance(error, StoreError):
                    self._leave(pool)
                if isinstance(error, RuntimeError | MemoryError):
                    reraise_if_from_signal(error)
                    raise NoThread from None
                raise

    def _exchange(
        self, link: Connection, function: str, arguments: tuple[Argument, ...], end: float
    ) -> Row:
        statement, sent = _statement(function, len(arguments)), ticks()
        values = [None if each is None else _encoded(each) for each in arguments]
        row = connection.exchange(link, statement, values, end)
        if function not in _ON_EVERY_CALL:
            self.clock.observe(float(row.pop() or 0), sent, ticks())
        return [text and decoded(text) for text in row]

    def _greeted(self, row: Row) -> Hello:
        said = json.loads(row[0] or "{}")
        if (version := said.get("schemaVersion", 0)) != schema.VERSION:
            raise errors.wrong_schema(version)
        if said["revision"] < schema.REVISION:
            raise errors.old_revision(said["revision"])
        if said["isReplica"]:
            raise errors.replica()
        self._hello = hello = Hello.model_validate(said)
        return hello

    def _leave(self, pool: Pool) -> None:
        pools = self._pools.get()
        for thread in [thread for thread, each in list(pools.items()) if each is pool]:
            pools.pop(thread, None)
        pool.discard()


def _connect(address: Callable[[], str]) -> Connection:
    return connection.connect(url.conninfo(address()))


@cache
def _statement(function: str, count: int) -> bytes:
    places = ", ".join(f"${number}" for number in range(1, count + 1))
    if function in _ON_EVERY_CALL:
        return f"SELECT kubeffect.{function}({places})".encode()
    now = "date_part('epoch', clock_timestamp())::numeric"
    return f"SELECT *, {now} FROM kubeffect.{function}({places})".encode()


def _encoded(argument: str | int | list[str]) -> bytes:
    if isinstance(argument, list):
        quoted = (item.replace("\\", "\\\\").replace('"', '\\"') for item in argument)
        argument = "{" + ",".join(f'"{item}"' for item in quoted) + "}"
    text = str(argument)
    if "\0" in text or "\uffff" in text or "\\u0000" in text:
        text = encoded(text)
    return text.encode(errors="replace")


def encoded(text: str) -> str:
    text = text.replace("\uffff", _MARK).replace("\0", _NUL)
    return _NUL_IN_JSON.sub(rf"\1{_NUL}", text) if "\\u0000" in text else text


def decoded(text: str) -> str:
    """For JSON text."""
    return text.replace(_NUL, "\\u0000").replace(_MARK, "\uffff") if "\uffff" in text else text
