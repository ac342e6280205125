"""PostgreSQL for a Job's checks: shared connections, and a read-only transaction for each."""

import math
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from kubeffect.api.verifier import PostgresSource, Tls
from kubeffect.core.verification.judge import ReadError
from kubeffect_verifiers.credentials import secret
from kubeffect_verifiers.pool import Pool
from kubeffect_verifiers.reading import Reading

Cursor = psycopg.RawCursor[Any]

# To a snapshot from before an ALTER TABLE or a TRUNCATE committed, the table is empty.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY"
# With row_security off, a policy that would hide rows is an error and not an absence.
_SETTINGS = """
    SELECT set_config('statement_timeout', $1, true), set_config('row_security', 'off', true),
           set_config('TimeZone', 'GMT', true)
"""
_RETRY_SECONDS = 0.05
_CANCEL_SECONDS = 0.5


class _NoRoom(Exception):
    """The server takes no further connection, and one of ours will come free."""


class _Stale(psycopg.OperationalError):
    """The connection was lost before the check could use it."""


class Database:
    def __init__(self, source: PostgresSource, timeout: timedelta) -> None:
        self._timeout = f"{timeout.total_seconds():.0f}s"
        self._settings = {"application_name": "kubeffect-verifier", **_dsn(source)}
        self._settings["client_encoding"] = "UTF8"
        tls = source.tls or Tls()
        files = {"sslrootcert": tls.ca, "sslcert": tls.cert, "sslkey": tls.key}
        self._pem = {name: secret(value) for name, value in files.items() if value}
        self._settings |= {"sslmode": "verify-full"} if tls.ca else {}
        self._pool = Pool(self._connect)
        self._connecting = threading.Lock()
        self._open: list[psycopg.Connection[Any]] = []
        self._most = math.inf

    @contextmanager
    def transaction(self, reading: Reading) -> Iterator[Cursor]:
        """It is never committed, and leaves nothing in the session."""
        reading.admit()
        with ExitStack() as stack:
            try:
                cursor = stack.enter_context(self._begun(reading))
            except _Stale:
                self._pool.close()  # The other idle ones are older still.
                cursor = stack.enter_context(self._begun(reading))
            cursor.execute(_SETTINGS, [self._timeout])
            yield cursor
            try:
                # A session's advisory locks outlive a rollback.
                cursor.execute("SELECT pg_advisory_unlock_all(); ROLLBACK")
            except psycopg.Error:
                cursor.connection.close()  # What was read stands.

    def close(self) -> None:
        self._pool.close()
        # The server would go on with a query whose client has left, and keep its connection.
        with suppress(psycopg.Error):
            for connection in self._open:
                connection.cancel_safe(timeout=_CANCEL_SECONDS)

    @contextmanager
    def _begun(self, reading: Reading) -> Iterator[Cursor]:
        with ExitStack() as stack:
            connection = None
            while connection is None:
                try:
                    connection = stack.enter_context(self._pool.connection())
                except _NoRoom:
                    with reading.waiting():
                        time.sleep(_RETRY_SECONDS)
            try:
                cursor = psycopg.RawCursor(connection).execute(_BEGIN)
            except psycopg.OperationalError as error:
                raise _Stale(str(error)) from None
            yield cursor

    def _connect(self) -> psycopg.Connection[Any]:
        # One at a time, so that a failure can be told from a limit that ours have reached.
        with self._connecting:
            self._open = [each for each in self._open if not each.closed]
            if self._open and len(self._open) >= self._most:
                raise _NoRoom
            try:
                self._open.append(self._new_connection())
            except psycopg.OperationalError:
                if not self._open:
                    raise
                self._most = len(self._open)
                raise _NoRoom from None
            return self._open[-1]

    def _new_connection(self) -> psycopg.Connection[Any]:
        settings = dict(self._settings)
        with tempfile.TemporaryDirectory() as directory:
            for name, text in self._pem.items():
                path = Path(directory, name)
                path.touch(0o600)
                path.write_text(f"{text}\n")
                settings[name] = str(path)
            # Nothing is prepared, since behind PgBouncer the next transaction has another session.
            return psycopg.connect(**settings, autocommit=True, prepare_threshold=None)


def _dsn(source: PostgresSource) -> dict[str, Any]:
    try:
        settings = conninfo_to_dict(secret(source.dsn))
    except psycopg.Error:
        raise ReadError("dsn is not a PostgreSQL connection string or URL") from None
    if not (settings.get("host") or settings.get("hostaddr")):
        raise ReadError("dsn names no host")
    return settings
