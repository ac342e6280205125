"""The schema's version, and its migration."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

import pytest

from kubeffect.store.errors import StoreError
from kubeffect.store.postgres import admin, schema
from kubeffect.store.postgres.database import Database
from tests.postgres.no_cluster import Namespace, pay, refusal_of
from tests.support.rows import LedgerDatabase

DIGESTS = {1: "5d5f8a0ecbfdacd9", 2: "e85f693b0f050a13"}
"""Of each revision. A line changes only until its revision is released."""
NEXT = schema.REVISION + 1


def test_the_sql_changes_only_with_its_revision():
    scripts = [*schema.migrations(0), schema.routines()]
    lines = (line.strip() for script in scripts for line in script.splitlines())
    code = " ".join(line for line in lines if line and not line.startswith("--"))
    digest = hashlib.sha256(code.encode()).hexdigest()[:16]

    assert DIGESTS.get(schema.REVISION) == digest, (
        f"The SQL, or the model of an Effect, has changed. If revision {schema.REVISION} is "
        f"released, raise schema.REVISION. Then put {digest} into DIGESTS."
    )


def test_of_several_inits_at_once_one_creates_the_schema(postgres):
    database = LedgerDatabase(postgres, init=False)

    with ThreadPoolExecutor(4) as pool:
        had = list(pool.map(admin.init, [Database(database.url()) for _ in range(4)]))

    assert sorted(had) == [0, *[schema.REVISION] * 3]
    assert len(database.execute("SELECT id FROM kubeffect.ledger")) == 1


@pytest.fixture
def namespace(postgres):
    with closing(LedgerDatabase(postgres)) as database, closing(Namespace(database)) as namespace:
        yield namespace


def migrate(namespace, script, version=schema.VERSION):
    """As the next release's `store init`, which is another process."""
    program = f"""
import sys
from kubeffect.store.postgres import admin, schema
from kubeffect.store.postgres.database import Database
schema.VERSION, schema.REVISION, schema.migrations = {version}, {NEXT}, lambda after: [sys.argv[2]]
admin.init(Database(sys.argv[1]))
"""
    namespace.run(program, namespace.database.url(), script)


def test_workers_go_on_through_a_migration_and_no_init_undoes_it(namespace, provider):
    ledger, numbers, is_over = namespace.ledger(), count(), threading.Event()

    def keep_paying():
        while not is_over.wait(0.02):
            pay(ledger, provider, f"k{next(numbers)}")

    with ThreadPoolExecutor() as pool:
        workers = [pool.submit(keep_paying) for _ in range(3)]
        try:
            # The sleep holds the table, so that writes are caught in functions that are dropped.
            migrate(namespace, "ALTER TABLE kubeffect.records ADD added text; SELECT pg_sleep(0.3)")
        finally:
            is_over.set()
    admin.init(namespace.database.owner)
    pay(namespace.ledger(), provider, "in a new worker")

    assert [worker.exception() for worker in workers] == [None] * 3
    assert {provider.count(f"k{number}") for number in range(next(numbers))} == {1}
    rows = "SELECT DISTINCT state, added, revision FROM kubeffect.records, kubeffect.ledger"
    assert namespace.database.execute(rows) == [("COMMITTED", None, NEXT)]


def test_a_new_version_stops_older_releases(namespace, provider):
    migrate(namespace, "SELECT", schema.VERSION + 1)

    assert refusal_of(namespace.ledger(), provider).reason == "SchemaTooNew"
    with pytest.raises(StoreError, match="Upgrade kubeffect"):
        admin.init(namespace.database.owner)


def test_a_newer_release_waits_for_its_revision(namespace, provider, monkeypatch):
    monkeypatch.setattr(schema, "REVISION", NEXT)
    ledger = namespace.ledger()

    assert refusal_of(ledger, provider).reason == "SchemaTooOld"
    admin.init(namespace.database.owner)
    assert pay(ledger, provider, "after")


def test_a_migration_that_fails_changes_nothing(namespace, provider):
    ledger = namespace.ledger()
    pay(ledger, provider, "before")

    with pytest.raises(AssertionError):
        migrate(namespace, "DELETE FROM kubeffect.records; SELECT 1 / 0")

    for key in ("before", "after"):
        pay(ledger, provider, key)
        assert provider.count(key) == 1
