import threading
import time

import pytest

from kubeffect.core.effects.keys import effect_name
from kubeffect.store.errors import Unavailable
from kubeffect.store.kubernetes import heartbeat
from kubeffect.store.kubernetes.errors import ApiError
from kubeffect_operator.workqueue import THREADS, Lane, shared_queue
from tests.support.waiting import eventually


def test_a_backlog_keeps_its_order_lets_hurried_keys_ahead_and_drops_cancelled_ones():
    def reconcile(key):
        ran.append(key)
        released.wait()

    ran, released = [], threading.Event()
    lane = Lane(shared_queue(), "retention", reconcile)
    for count, key in enumerate("abcdef"):
        lane.add(key)
        eventually(lambda: ran and len(lane._backlog) == count)  # noqa: B023
    lane.add("b")
    lane.hurry("f")
    lane.hurry("e")
    lane.cancel("c")
    eventually(lambda: not lane._queue._waiting and len(lane._queue._running) == 1)
    released.set()
    eventually(lambda: len(ran) == 5)
    assert ran == list("afebd")


def test_every_other_lane_may_be_stuck_and_the_last_still_runs():
    def hold(key):
        stuck.append(key)
        released.wait()

    stuck, released, beat = [], threading.Event(), threading.Event()
    queue, others = shared_queue(), THREADS.keys() - {"heartbeat"}
    for duty in others:
        lane = Lane(queue, duty, hold)
        for key in range(100):
            lane.add(key)
    try:
        eventually(lambda: len(stuck) >= sum(THREADS[duty] for duty in others))
        Lane(queue, "heartbeat", lambda key: beat.set()).add(None)
        eventually(beat.is_set)
        assert len(stuck) == sum(THREADS[duty] for duty in others)
    finally:
        released.set()


def test_a_key_comes_again_after_any_error_and_when_it_asks_to(caplog):
    def reconcile(key):
        outcome = outcomes.pop(0)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    outcomes = [Unavailable("away"), 0, KeyError("s3cr3t"), None]
    Lane(shared_queue(), "policy", reconcile).add("shop")
    eventually(lambda: not outcomes)
    assert caplog.messages == ["Will try again: away", "Will try again: KeyError"]


def test_a_lease_is_reported_and_the_heart_beats_while_doubts_and_retention_are_stuck(
    unserved_shop, space, proxy
):
    def hold(request):
        path = request.path.partition("?")[0]
        is_retention = path.endswith("/effectruns") and "limit=250" in request.path
        if is_retention or path.rpartition("/")[2] in doubts:
            held.add(path)
            released.wait()

    keys = [unserved_shop.doubt() for _ in range(8 * THREADS["effect"])]
    for key in keys:
        space.ask(key)  # A doubt that nobody has asked about is not read, so could not be held.
    doubts = list(map(effect_name, keys))
    held, released, proxy.before = set(), threading.Event(), hold
    unserved_shop.policy(retain="1h")
    try:
        space.start_operator("--watch-timeout=24", via=proxy)
        eventually(lambda: len(held) > THREADS["effect"])
        before = eventually(lambda: heartbeat.read(space.admin, space.name)).at
        with unserved_shop.paused(lapsed=True) as key:
            unserved_shop.event(key, "LeaseExpired")
        eventually(lambda: heartbeat.read(space.admin, space.name).at > before)
    finally:
        released.set()


def test_a_retry_waits_for_as_long_as_the_api_server_asks():
    def reconcile(key):
        tries.append(time.monotonic())
        if len(tries) == 1:
            raise ApiError(429, {}, retry_after="2")

    tries = []
    Lane(shared_queue(), "policy", reconcile).add("shop")
    eventually(lambda: len(tries) == 2)
    assert tries[1] - tries[0] >= 2


@pytest.mark.parametrize(
    ("duty", "key", "named"),
    [
        ("run", ("shop", "r"), {"namespace": "shop", "run": "r"}),
        ("step", ("shop", "e"), {"namespace": "shop", "effect": "e"}),
        ("retention", "shop", {"namespace": "shop"}),
    ],
)
def test_a_retry_is_logged_under_the_documented_fields(caplog, duty, key, named):
    errors = [Unavailable("away")]

    def reconcile(key):
        if errors:
            raise errors.pop()

    Lane(shared_queue(), duty, reconcile).add(key)
    (record,) = eventually(lambda: caplog.records)
    assert record.fields == {**named, "duty": duty, "reason": "WillRetry"}
