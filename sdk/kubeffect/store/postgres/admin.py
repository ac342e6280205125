"""What the schema's owner does, on a connection of its own. Each function is one transaction."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Literal, NamedTuple, get_args

import psycopg
from psycopg import sql

from kubeffect.concurrency import poll
from kubeffect.store.postgres import Phase, connection, errors, schema
from kubeffect.store.postgres.connection import Connection
from kubeffect.store.postgres.database import Database
from kubeffect.store.postgres.errors import Refused

Job = Literal["viewer", "executor", "settler", "restorer", "operator"]
JOBS: tuple[Job, ...] = get_args(Job)
EVERYWHERE = "*"

_SCHEMA = "FROM pg_namespace WHERE nspname = 'kubeffect'"
# Long enough for the server to notice that a command was killed.
_TURN_SECONDS = 3
# The connection that holds the lock of `one_at_a_time`.
_turn: ContextVar[Connection | None] = ContextVar("turn", default=None)


@contextmanager
def transaction(database: Database) -> Iterator[Connection]:
    _need_turn()
    try:
        with closing(database.connect()) as link, link.transaction():
            link.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            if _value(link, "SELECT pg_is_in_recovery()"):
                raise errors.replica()
            link.execute("SET LOCAL synchronous_commit = on; SET LOCAL lock_timeout = '30s'")
            yield link
    except psycopg.Error as error:
        raise connection.explained(error) from None


@contextmanager
def in_namespace(database: Database, namespace: str) -> Iterator[Connection]:
    """A transaction that waits for the namespace's writers, and keeps new ones waiting."""
    with transaction(database) as link:
        link.execute("SELECT pg_advisory_xact_lock(kubeffect.lock_of(%s))", [namespace])
        yield link


def _value(link: Connection, query: str, *parameters: object) -> Any:
    row = link.execute(query.encode(), parameters or None).fetchone()
    return row and row[0]


def init(database: Database, *, lossless_failover: bool | None = None) -> int:
    """Creates or migrates the schema. Returns the revision that it had, which is 0 if none."""
    with transaction(database) as link:
        link.execute("SELECT pg_advisory_xact_lock(hashtext('kubeffect schema'))")
        if _value(link, "SHOW server_encoding") != "UTF8":
            raise Refused("NotUtf8", "The database must be created with ENCODING 'UTF8'.")
        _need_owner(link)
        if (version := _version(link)) > schema.VERSION:
            raise errors.wrong_schema(version)
        revision = int(_value(link, "SELECT revision FROM kubeffect.ledger")) if version else 0
        if not _value(link, "SELECT to_regnamespace('kubeffect')"):
            link.execute("CREATE SCHEMA kubeffect")
        # What a superuser made would be closed to the owner, and its functions would run as one.
        link.execute(f"SELECT set_config('role', pg_get_userbyid(nspowner), true) {_SCHEMA}")
        for script in schema.upgrade(revision):
            link.execute(script.encode())
        _grant_owner(link)
        if lossless_failover and not _value(link, "SHOW synchronous_standby_names"):
            raise Refused(
                "NotSynchronous",
                "A failover loses nothing only with synchronous replication, and this server's "
                "synchronous_standby_names is empty. Nothing was changed.",
                "kubeffect store init",
            )
        if lossless_failover is not None:
            link.execute("UPDATE kubeffect.ledger SET lossless_failover = %s", [lossless_failover])
    return revision


def _version(link: Connection) -> int:
    if not _value(link, "SELECT to_regclass('kubeffect.ledger')"):
        return 0
    return int(_value(link, "SELECT schema_version FROM kubeffect.ledger"))


def _need_owner(link: Connection) -> None:
    """Of the schema, or whoever may create it."""
    owner, is_owner = link.execute(
        f"SELECT pg_get_userbyid(nspowner)::text, pg_has_role(nspowner, 'USAGE') {_SCHEMA}"
    ).fetchone() or (
        "that owns the database",
        _value(link, "SELECT has_database_privilege(current_database(), 'CREATE')"),
    )
    if not is_owner:
        me = _value(link, "SELECT session_user::text")
        message = (
            f"This command is for the schema's owner, and the database URL names the role {me}. "
            f"Use the URL of the role {owner}."
        )
        raise Refused("Forbidden", message)


def _grant_owner(link: Connection) -> None:
    """Each time, since a dump may be loaded under another owner, and a superuser is one too."""
    link.execute(
        "INSERT INTO kubeffect.grants SELECT session_user, %s, unnest(%s::text[]), coalesce("
        " (SELECT min(user_name) FROM kubeffect.grants WHERE db_role = session_user),"
        " 'postgres:' || session_user) ON CONFLICT DO NOTHING",
        [EVERYWHERE, list(JOBS)],
    )


@contextmanager
def _as_owner(database: Database) -> Iterator[Connection]:
    with transaction(database) as link:
        _need_owner(link)
        if (version := _version(link)) != schema.VERSION:
            raise errors.wrong_schema(version) if version else errors.from_sqlstate("3F000", "")
        yield link
        _grant_owner(link)


class Grant(NamedTuple):
    namespace: str
    user: str


def grants_of(database: Database, role: str) -> list[Grant]:
    query = "SELECT DISTINCT namespace, user_name FROM kubeffect.grants WHERE db_role::text = %s"
    with _as_owner(database) as link:
        return [Grant(*row) for row in link.execute(f"{query} ORDER BY 1", [role])]


def grant(database: Database, role: str, namespace: str, user: str, jobs: Collection[Job]) -> None:
    """These jobs replace the role's others in that namespace. It has one user name in all."""
    with _as_owner(database) as link:
        # Asked first, since GRANT takes `public` for everyone, and cuts a long name short.
        if not _value(link, "SELECT true FROM pg_roles WHERE rolname::text = %s", role):
            create = sql.SQL("CREATE ROLE {} LOGIN").format(sql.Identifier(role)).as_string(link)
            message = f"PostgreSQL has no role {role}. Create it, and give it a password."
            raise Refused("NoSuchRole", message, create)
        link.execute(sql.SQL("GRANT USAGE ON SCHEMA kubeffect TO {}").format(sql.Identifier(role)))
        _revoke(link, role, namespace)
        link.execute(
            "INSERT INTO kubeffect.grants SELECT %s, %s, unnest(%s::text[]), %s",
            [role, namespace, list(set(jobs)), user],
        )
        link.execute("UPDATE kubeffect.grants SET user_name = %s WHERE db_role = %s", [user, role])


def revoke(database: Database, role: str, namespaces: Collection[str]) -> None:
    with _as_owner(database) as link:
        for namespace in namespaces:
            _revoke(link, role, namespace)
        is_left = "SELECT true FROM kubeffect.grants WHERE db_role::text = %s"
        is_other = f"SELECT oid <> (SELECT nspowner {_SCHEMA}) FROM pg_roles WHERE rolname = %s"
        # So that it can be dropped. The owner needs this for everyone's calls.
        if _value(link, is_other, role) and not _value(link, is_left, role):
            usage = sql.SQL("REVOKE USAGE ON SCHEMA kubeffect FROM {}")
            link.execute(usage.format(sql.Identifier(role)))


def _revoke(link: Connection, role: str, namespace: str) -> None:
    link.execute(
        "DELETE FROM kubeffect.grants WHERE db_role::text = %s AND namespace = %s",
        [role, namespace],
    )


@contextmanager
def one_at_a_time(database: Database, namespace: str) -> Iterator[None]:
    """For a whole command. A transaction holds the lock, since PgBouncer keeps no session."""
    with _as_owner(database):
        pass
    lock = "SELECT pg_try_advisory_xact_lock(kubeffect.lock_of('moving/' || %s))"
    with transaction(database) as link:
        link.execute(
            "SELECT set_config(name, '0', true) FROM pg_settings"
            " WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout')"
        )
        if not poll(lambda: _value(link, lock, namespace), _TURN_SECONDS):
            message = f"Another `store` command is at work in {namespace}. Wait for it to end."
            raise Refused("Busy", message, f"kubeffect store status -n {namespace}")
        before = _turn.set(link)
        try:
            yield
        finally:
            _turn.reset(before)


def _need_turn() -> None:
    """A restart or a pooler can end the lock's connection, while new ones work."""
    try:
        if link := _turn.get():
            link.execute("SELECT")
    except psycopg.Error as error:
        message = (
            "This command has lost the connection that keeps other `store` commands out, so it has "
            f"stopped: {connection.summary(error)}. Run it again."
        )
        raise Refused("Busy", message) from None


def set_phase(database: Database, namespace: str, phase: Phase) -> None:
    """When it returns, no write that saw the earlier phase is still under way."""
    with in_namespace(database, namespace) as link:
        _set_phase(link, namespace, phase)


def _set_phase(link: Connection, namespace: str, phase: Phase) -> None:
    link.execute(
        "INSERT INTO kubeffect.namespaces (name, phase, lineage, trusted_since)"
        " VALUES (%s, %s, kubeffect.lineage(), clock_timestamp())"
        " ON CONFLICT (name) DO UPDATE SET phase = excluded.phase",
        [namespace, phase],
    )


def _phase(link: Connection, namespace: str) -> Phase | None:
    phase: Phase | None = _value(
        link, "SELECT phase FROM kubeffect.namespaces WHERE name = %s", namespace
    )
    return phase


def need_phase(link: Connection, namespace: str, phase: Phase) -> None:
    if (found := _phase(link, namespace)) != phase:
        message = f"{namespace} has become {found} in the database. Run this command again."
        raise Refused("Busy", message, f"kubeffect store status -n {namespace}")


def start_afresh(database: Database, namespace: str) -> None:
    """For a namespace whose records are all in the cluster. It forgets any earlier stay."""
    with in_namespace(database, namespace) as link:
        for table in ("policy_copies", "heartbeats", "errands"):
            link.execute(f"DELETE FROM kubeffect.{table} WHERE namespace = %s", [namespace])
        link.execute("DELETE FROM kubeffect.namespaces WHERE name = %s", [namespace])
        _set_phase(link, namespace, "Opening")


def stop(database: Database, namespace: str, cause: str, lost_since: datetime) -> None:
    """For a loss that only the cluster shows. An earlier seed counts only if it was for this."""
    with in_namespace(database, namespace) as link:
        _set_phase(link, namespace, _phase(link, namespace) or "Opening")
        link.execute(
            "UPDATE kubeffect.namespaces SET stop_cause = %(cause)s,"
            " stopped_at = clock_timestamp(), lost_since = least(lost_since, %(since)s)"
            " WHERE name = %(name)s AND stop_cause IS DISTINCT FROM %(cause)s",
            {"cause": cause, "since": lost_since, "name": namespace},
        )


def check_memory(database: Database, namespace: str, noted: list[datetime]) -> str | None:
    """As the operator does, in any phase. Returns the lineage if the namespace is stopped."""
    with in_namespace(database, namespace) as link:
        phase = _phase(link, namespace)
        assert phase
        _set_phase(link, namespace, "Closing")  # Nobody else sees it.
        beat = _value(link, "SELECT kubeffect.beat(%s, %s::timestamptz[])", namespace, noted)
        _set_phase(link, namespace, phase)
        return None if beat else str(_value(link, "SELECT kubeffect.lineage()"))


def last_heartbeats(database: Database, namespace: str) -> list[datetime]:
    """A few, the latest first."""
    query = "SELECT at FROM kubeffect.heartbeats WHERE namespace = %s ORDER BY at DESC LIMIT 4"
    with transaction(database) as link:
        return [at for (at,) in link.execute(query, [namespace])]


def trust(database: Database, namespace: str, lineage: str, noted: list[datetime]) -> None:
    """Ends a stop. After another failover since `lineage` was read, it is stopped still."""
    with in_namespace(database, namespace) as link:
        link.execute(
            "UPDATE kubeffect.namespaces SET lineage = %s, trusted_since = greatest("
            "  clock_timestamp(), trusted_since,"
            "  (SELECT max(beat) + interval '1 microsecond' FROM unnest(%s::timestamptz[]) beat)"
            " ), stop_cause = NULL, stopped_at = NULL, lost_since = NULL, seeded_at = NULL,"
            " seeded_lineage = NULL WHERE name = %s",
            [lineage, noted, namespace],
        )


class Server(NamedTuple):
    version: str
    has_fsync: bool
    is_read_only: bool
    is_synchronous: bool
    replicas: int
    lossless_failover: bool | None
    """Only the owner may read it."""


def server(database: Database) -> Server:
    """For any role."""
    with transaction(database) as link:
        (row,) = link.execute(
            "SELECT current_setting('server_version'), current_setting('fsync')::boolean,"
            " current_setting('transaction_read_only')::boolean,"
            " current_setting('synchronous_standby_names') <> '',"
            " (SELECT count(*) FROM pg_stat_replication), NULL"
        ).fetchall()
        found = Server(*row)
        if not _value(link, "SELECT has_table_privilege('kubeffect.ledger', 'SELECT')"):
            return found
        is_lossless = _value(link, "SELECT lossless_failover FROM kubeffect.ledger")
        return found._replace(lossless_failover=is_lossless)
