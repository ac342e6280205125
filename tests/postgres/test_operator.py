"""What workers on rows need of the operator, and what it does when one of its stores is away."""

from dataclasses import fields
from unittest.mock import Mock

import pytest

import kubeffect
from kubeffect.store.kubernetes import ledger_note
from kubeffect.store.postgres import admin
from kubeffect_operator.controllers.mirror import MAX_WAITING_EVENTS, MirrorController
from kubeffect_operator.manager import by_kind
from kubeffect_operator.row_watch import RowHandlers, RowWatch
from kubeffect_operator.rows import Rows
from tests.operator.scrape import get, total
from tests.operator.shop import Shop
from tests.operator.stepping import idle_manager
from tests.postgres.moving import site  # noqa: F401
from tests.support.operator import free_port
from tests.support.postgres import PASSWORD
from tests.support.proxy import DROP_REQUEST
from tests.support.space import Space
from tests.support.waiting import eventually


def refusal(shop):
    shop.ledger = shop.space.ledger()
    try:
        shop.committed()
    except kubeffect.EffectError as error:
        return "Paused" if isinstance(error, kubeffect.EffectPaused) else error.reason
    return None


def test_workers_follow_the_operators_copy_of_the_policies_until_it_expires(rows, provider):
    shop = Shop(rows, provider)
    operator = rows.start_operator("--policy-copy-lasts", "2s")

    Space.apply(rows, "EffectPolicy", shop.name, {"actions": [shop.name], "paused": True})
    eventually(lambda: refusal(shop) == "Paused")
    Space.apply(rows, "EffectPolicy", shop.name, {"actions": [shop.name]})
    eventually(lambda: refusal(shop) is None)
    operator.kill()

    eventually(lambda: refusal(shop) == "PolicyCopyExpired")
    sent = len(provider.writes)
    assert (refusal(shop), len(provider.writes)) == ("PolicyCopyExpired", sent)


def test_with_the_cluster_away_it_still_reports_lapses_and_beats(rows, provider, proxy):
    shop = Shop(rows, provider)
    rows.start_operator(via=proxy)
    eventually(lambda: ledger_note.read(rows.admin, rows.name)[0])

    def beats():
        query = "SELECT count(*) FROM kubeffect.heartbeats WHERE namespace = %s"
        return rows.database.execute(query, rows.name)[0][0]

    proxy.before, before = (lambda request: DROP_REQUEST), beats()
    with shop.paused(lapsed=True) as key:
        eventually(lambda: shop.state(key) == ("EXECUTING", "LeaseExpired"))
        eventually(lambda: beats() > before + 1)
        proxy.before = lambda request: None
        eventually(lambda: rows.mirror(key))

    eventually(lambda: rows.mirror(key)["status"]["state"] == "COMMITTED")


@pytest.mark.parametrize("secret", ["missing", "unreachable"])
def test_without_its_database_it_serves_the_clusters_namespaces(space, provider, secret):
    shop, file = Shop(space, provider), space.directory / "url"
    if secret == "unreachable":
        file.write_text(f"postgresql://operator:{PASSWORD}@127.0.0.1:{free_port()}/ledger")
    operator = space.start_operator("--database-url-file", file)

    assert space.resolve(shop.doubt(), "COMMITTED")["state"] == "COMMITTED"

    assert get(operator, "/healthz")[0] == 200
    assert "kubeffect_database_up 0.0" in get(operator, "/metrics")[1]
    assert total([operator], "kubeffect_resolutions_total") == 1
    assert "reason=DatabaseUnavailable" in operator.log.read_text()
    assert PASSWORD not in operator.log.read_text()


def test_a_replica_without_the_database_lifts_no_pause_and_stops_no_check(rows, provider):
    shop = Shop(rows, provider)
    shop.policy(pauseAfter=2)
    rows.start_operator("--max-mirrors", "1")
    keys = [shop.doubt(), shop.doubt()]
    eventually(lambda: refusal(shop) == "Paused")

    def policy():
        return rows.admin.request("GET", rows.path("effectpolicies", shop.name))

    before = policy()
    blind = Space.start_operator(rows, "--database-url-file", rows.directory / "missing")
    key = eventually(lambda: next(filter(rows.mirror, keys), None))
    with shop.reading(key) as request:
        eventually(
            lambda: (
                "has not reached" in blind.log.read_text()
                or shop.jobs(key)[0]["spec"]["activeDeadlineSeconds"] == 1
            )
        )
        assert shop.jobs(key)[0]["spec"]["activeDeadlineSeconds"] != 1
        assert policy() == before

    shop.assert_verified_once(key, request)
    eventually(lambda: refusal(shop) is None)


def test_a_namespace_that_leaves_an_unreachable_database_is_served(site):  # noqa: F811
    site.command("store", "enable")
    site.doubt("lost", on_rows=True)
    site.start_operator()
    eventually(lambda: site.effect("lost"))
    server, role = site.place[0], f"{site.name}-operator"
    server.execute(f'ALTER ROLE "{role}" NOLOGIN')
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s"
    server.execute(cut, role)

    site.command("store", "disable")

    assert site.resolve("lost", "COMMITTED")["state"] == "COMMITTED"


def test_the_store_that_a_record_has_left_cancels_none_of_its_timers(rows, provider):
    key, manager = Shop(rows, provider).doubt(), idle_manager(rows.store("operator").cluster)
    (secret := rows.directory / "url").write_text(rows.url("operator"))
    manager.rows, row = Rows(secret, manager.store), rows.effect(key)
    watch = RowWatch(manager, handlers := RowHandlers(*(Mock() for _ in fields(RowHandlers))))
    watch._poll()

    by_kind(manager.rows, handlers.on_unsettled, Mock())("DELETED", row)  # As `enable` does.
    admin.set_phase(rows.database.owner, rows.name, "Closed")
    watch._read_statuses()
    watch._poll()

    manager.rows.database.close()
    assert [call.args[0] for call in handlers.on_unsettled.mock_calls] == ["MODIFIED"]
    handlers.on_row.assert_called_with((rows.name, row["metadata"]["name"]), None)


def test_workers_events_do_not_pile_up_while_the_cluster_takes_none(space):
    manager = idle_manager(space.store("operator"))
    manager.queue, manager.rows = Mock(), Rows(space.directory / "url", manager.store)
    mirrors = MirrorController(manager, Mock())
    event = {"reason": "PolicyDenied", "message": "No.", "at": "2030-01-01T00:00:00Z"}
    event |= {"is_warning": True, "occasion": "1"}

    for number in range(MAX_WAITING_EVENTS + 5):
        mirrors.on_errand((space.name, f"k{number}"), "Event", event)
    assert manager.queue.add.call_count == MAX_WAITING_EVENTS

    manager.queue.add.call_args.args[1]()
    mirrors.on_errand((space.name, "later"), "Event", event)
    assert manager.queue.add.call_count == MAX_WAITING_EVENTS + 1
