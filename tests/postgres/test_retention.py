"""`retain` on rows."""

from contextlib import closing
from datetime import timedelta

import pytest

from kubeffect.core.effects.keys import effect_name
from kubeffect.store.errors import StoreError
from kubeffect.store.kubernetes import ledger_note
from kubeffect.store.kubernetes.ledger_note import LedgerNote
from kubeffect.store.postgres import status
from kubeffect.store.postgres.table import PostgresTable
from kubeffect_operator.controllers.retention import controller
from kubeffect_operator.controllers.retention import rows as of_rows
from kubeffect_operator.manager import Manager
from kubeffect_operator.settings import Settings
from tests.operator.scrape import total
from tests.operator.shop import Shop
from tests.operator.stepping import IdleQueue, operator_store
from tests.operator.test_retention import Replica
from tests.operator.test_run_retention import runs
from tests.postgres.test_backup import show_mirror
from tests.support.proxy import DROP_REQUEST
from tests.support.rows import LedgerDatabase
from tests.support.waiting import eventually


class RowReplica:
    """Retention under the operator's roles, stepped by hand, two hours from now."""

    def __init__(self, space, proxy):
        secret, self._space = space.directory / "database-url", space
        secret.write_text(space.url("operator"))
        manager = Manager(operator_store(space, proxy), Settings(database_url_file=secret))
        manager.queue, self.rows, self.deleted = IdleQueue(), manager.rows, []
        manager.store.now = self.rows.now = lambda: space.rows.now() + timedelta(hours=2)
        self.rows.statuses = {each.name: each for each in status.of_namespaces(self.rows.database)}
        self._retention = controller.RetentionController(manager, self.deleted.append)

    def scan(self):
        while not self._retention.step(self._space.name):
            pass


@pytest.fixture
def ledger_database(postgres):
    """Pages follow the rows' places, and in a shared table new rows fill the gaps of old ones."""
    with closing(LedgerDatabase(postgres)) as database:
        yield database


@pytest.fixture
def shop(rows, provider):
    shop = Shop(rows, provider)
    shop.policy(retain="1h")
    return shop


@pytest.fixture
def replica(rows, proxy):
    yield (replica := RowReplica(rows, proxy))
    replica.rows.database.close()


def before_the_batch(proxy, act):
    """After its rows were judged, as it begins to read what could keep them."""

    def before(request):
        if "/effectruns" in request.path and f"limit={controller.PAGE_SIZE}" not in request.path:
            proxy.before = lambda request: None
            act()

    proxy.before = before


def test_the_operator_deletes_what_is_settled_and_that_rearms_its_key(shop, rows, provider):
    doubt, done = shop.doubt(), shop.committed()
    shop.policy(retain="2s")
    operator = rows.start_operator()

    deleted = "kubeffect_effects_deleted_total"
    eventually(lambda: total([operator], deleted, namespace=rows.name) == 1)

    shop.assert_refused(doubt)
    shop.call(done)
    assert provider.count(done) == 2


def test_a_backlog_goes_in_batches_and_no_row_that_must_stay_is_parsed(
    shop, rows, replica, proxy, monkeypatch
):
    def old(*arguments):
        pages.append(page := find(*arguments))
        return page

    pages, find = [], PostgresTable.old
    monkeypatch.setattr(PostgresTable, "old", old)
    monkeypatch.setattr(of_rows, "BATCH_SIZE", 4)
    longer, for_ever = Shop(rows, shop.provider), Shop(rows, shop.provider)
    longer.policy(retain="3h")
    kept = [each.committed() for _ in range(6) for each in (longer, for_ever)]
    gone = [shop.committed() for _ in range(9)]

    replica.scan()

    assert all(map(rows.effect, kept))
    assert (any(map(rows.effect, gone)), len(replica.deleted)) == (False, 9)
    # One page shows which actions there are.
    assert sum(len(items) for items, _ in pages) <= 4 + 9


def test_a_run_keeps_its_rows_until_it_goes_itself(shop, rows, replica):
    with shop.ledger.run("finished", profile="Demo"):
        gone = shop.committed()
    with shop.ledger.run("running", profile="Demo"):
        held = shop.committed()
        replica.scan()
    assert (runs(rows), rows.effect(gone)) == ({"running"}, None)
    shop.call(held)
    assert shop.provider.count(held) == 1


@pytest.mark.parametrize("news", ["run", "policy", "write", "mirror", "request for a mirror"])
def test_a_row_is_kept_by_what_happens_after_it_was_judged(shop, rows, replica, proxy, news):
    def replay():
        with shop.ledger.run("late", profile="Demo"):
            shop.call(key)

    key, other = shop.committed(), shop.committed()
    acts = {
        "run": replay,
        "policy": lambda: shop.policy(retain="3h"),
        "write": lambda: rows.ask(key),
        "mirror": lambda: show_mirror(rows, key),
        "request for a mirror": lambda: rows.rows.ask_for_mirrors(
            rows.name, [effect_name(key)], timedelta(minutes=1)
        ),
    }
    before_the_batch(proxy, acts[news])

    replica.scan()

    assert rows.effect(key)
    assert bool(rows.effect(other)) == (news == "policy")


def test_nothing_goes_while_the_cluster_is_away(shop, rows, replica, proxy):
    key = shop.committed()
    before_the_batch(proxy, lambda: setattr(proxy, "before", lambda request: DROP_REQUEST))
    with pytest.raises(StoreError):
        replica.scan()
    assert rows.effect(key)


def test_nothing_goes_from_a_database_that_has_lost_a_heartbeat(shop, rows, replica):
    with shop.ledger.run("finished", profile="Demo"):
        step = shop.committed()
    key, lost = shop.committed(), f"{rows.rows.now() + timedelta(seconds=1):%FT%T.%fZ}"
    ledger_note.write(rows.admin, rows.name, LedgerNote(replica.rows.ledger, lost), None)

    replica.scan()

    assert (runs(rows), all(map(rows.effect, (step, key)))) == ({"finished"}, True)


def test_an_operator_without_the_database_takes_no_mirror_for_a_record(shop, rows):
    show_mirror(rows, key := shop.committed())
    with pytest.raises(StoreError, match="operator has not reached"):
        Replica(rows).scan()

    ledger_note.write(rows.admin, rows.name, None, ledger_note.read(rows.admin, rows.name)[1])
    Replica(rows).scan()
    assert rows.mirror(key)
