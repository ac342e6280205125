"""While the ledger is away nothing new is sent, and no outcome is lost."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from kubeffect.api.policy import EffectPolicy
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.policy_cache import PolicyCache
from kubeffect.store.errors import Unavailable
from kubeffect.store.target import Target
from tests.proxy.refunds import ALICE, BOB, READS, command, in_flight, refund, route, running, state
from tests.support.proxy import DROP_REQUEST
from tests.support.sql_proxy import SqlProxy
from tests.support.waiting import eventually

ROUTES = [route(), route("watched"), READS]


@contextmanager
def behind_a_path(space, proxy, upstream):
    """A proxy, and the path to its ledger."""
    if not space.has_rows:
        with running(space, upstream, ROUTES, via=proxy) as front:
            yield front, proxy
        return
    with closing(SqlProxy(space.database.postgres.port)) as path:
        variables = {"KUBEFFECT_DATABASE_URL": space.url("executor", path.port)}
        with running(space, upstream, ROUTES, environment=variables) as front:
            yield front, path


@pytest.mark.slow
@pytest.mark.stores("cluster", "postgres")
def test_one_outage_meets_each_kind_of_request(space, proxy, upstream, order):
    """Together, since each waits out the ledger's ten seconds."""
    new, begun, watched, keyless = (f"{order}-{n}" for n in range(4))
    space.policy()
    space.policy("watched", actions=["watched"], mode="Observe")
    with behind_a_path(space, proxy, upstream) as (front, path), ThreadPoolExecutor(3) as pool:
        with in_flight(front, upstream, begun) as sent:
            path.before = lambda _: DROP_REQUEST
            refused = pool.submit(refund, front, new)
            observed = pool.submit(refund, front, watched, "watched")
            unkeyed = pool.submit(front.request, "POST", "/watched", {"id": keyless}, ALICE)
            assert front.request("GET", "/balance").status == 201
        sent, refused, observed = sent.result(), refused.result(), observed.result()

        assert (refused.status, refused.problem, upstream.about(new)) == (503, "no-ledger", [])
        assert (sent.status, sent.outcome, state(space, begun)) == (201, "done", "EXECUTING")
        assert (observed.status, unkeyed.result().status, state(space, watched)) == (201, 201, None)

        path.before = lambda _: None
        eventually(lambda: state(space, begun) == "COMMITTED")
        assert refund(front, begun).body == sent.body
        assert eventually(lambda: refund(front, new).status == 201)

        (line,) = (each for each in front.log.splitlines() if each.startswith("{"))
        assert json.loads(line)["key"] == watched
        command(space, "restorer", "seed", "-f", "-", stdin=line)
        space.policy("watched", actions=["watched"])
        assert refund(front, watched, "watched").body == observed.body
        assert refund(front, watched, "watched", BOB).problem == "other-caller"

    assert [len(upstream.about(each)) for each in (new, begun, watched, keyless)] == 4 * [1]


def test_a_ledger_that_refuses_writes_stops_new_requests_and_gets_its_report_later(
    shop, proxy, upstream, order
):
    new = f"new-{order[1:]}"
    unconfirmed = f"unconfirmed-{order[1:]}"
    always = {"verifier": "lookup", "when": "Always"}
    shop.policy("confirmed", actions=["confirmed"], verification=always)
    with running(shop, upstream, [*ROUTES, route("confirmed")], via=proxy) as front:
        with (
            in_flight(front, upstream, order) as sent,
            in_flight(front, upstream, unconfirmed, "confirmed") as accepted,
        ):
            proxy.before = lambda request: 403 if request.writes_effect else None
            refused = refund(front, new)

        assert (refused.status, refused.problem, upstream.about(new)) == (503, "no-ledger", [])
        assert (sent.result().outcome, state(shop, order)) == ("done", "EXECUTING")
        assert (accepted.result().status, accepted.result().outcome) == (201, "not_sure_if_saved")

        front.process.terminate()
        proxy.before = lambda _: None
        assert front.process.wait(60) == 0
    assert state(shop, order) == "COMMITTED"


@pytest.mark.slow
def test_a_reply_does_not_wait_for_the_reports_before_its_own(shop, proxy, upstream, order):
    """Each report waits out the ledger's ten seconds, and only 32 do so at once."""
    count, tried, ledger_is_back = 100, set(), threading.Event()

    def stall(request):
        if request.writes_effect and request.body["status"]["state"] == "COMMITTED":
            tried.add(request.body["spec"]["key"])
            ledger_is_back.wait()

    proxy.before, all_have_come = stall, threading.Barrier(count, timeout=60)
    upstream.scripts[order] = lambda it: (all_have_come.wait(), it.reply())
    with running(shop, upstream, ROUTES, via=proxy) as front, ThreadPoolExecutor(count) as pool:
        try:
            answers = list(pool.map(lambda n: refund(front, f"{order}-{n}"), range(count)))
            assert len(tried) < count
        finally:
            ledger_is_back.set()

        assert {(each.status, each.outcome) for each in answers} == {(201, "done")}
        for number in range(count):
            eventually(lambda key=f"{order}-{number}": state(shop, key) == "COMMITTED")


def test_a_request_with_no_key_waits_out_an_outage_only_once():
    waits = []

    def read(deadline):
        waits.append(deadline.left())
        if len(waits) > 1:
            raise Unavailable("away")
        return [EffectPolicy(metadata={"name": "all"}, spec={"actions": ["*"], "mode": "Observe"})]

    ledger = LedgerContext(Target(), "shop")
    ledger.policies = PolicyCache(read)

    assert all(ledger.observes("refund") for _ in range(3))
    assert waits[1] > 5 > waits[2]


@pytest.mark.slow
def test_it_starts_without_its_ledger(shop, proxy, upstream, order):
    proxy.before = lambda _: DROP_REQUEST
    with running(shop, upstream, ROUTES, via=proxy) as front:
        assert "Protected routes get 503 until this is mended" in front.log
        proxy.before = lambda _: None

        eventually(lambda: refund(front, order).status == 201)
    assert len(upstream.about(order)) == 1
