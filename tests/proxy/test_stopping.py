"""However the proxy is stopped, each open request ends in its true outcome."""

import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.refunds import in_flight, refund, route, running, state
from tests.support.waiting import eventually

ROUTES = [route(), route("brief")]


def stop(front, number=signal.SIGTERM):
    """Returns once it takes no more connections."""

    def has_closed():
        try:
            front.connect().close()
        except ConnectionError:
            return True
        return False

    front.process.send_signal(number)
    eventually(has_closed)


def exits_cleanly(front):
    return front.process.wait(60) == 0 and "Traceback" not in front.log


def test_sigterm_lets_an_open_request_commit(shop, upstream, order):
    with running(shop, upstream, ROUTES) as front, front.connect() as idle:
        with in_flight(front, upstream, order) as sent:
            stop(front)
            assert idle.recv(1) == b""

        assert (sent.result().status, sent.result().outcome) == (201, "done")
        assert exits_cleanly(front)
    assert (state(shop, order), len(upstream.about(order))) == ("COMMITTED", 1)


def assert_is_a_reported_doubt(answer, shop, order):
    assert (answer.status, answer.outcome) == (504, "not_sure_if_saved")
    last = shop.status(order)["history"][-1]
    assert (last["state"], last["source"]) == ("AMBIGUOUS", "Executor")
    assert last["message"] == "ProxyStopped"


def test_a_second_ctrl_c_does_not_wait_for_the_grace(shop, upstream, order):
    with (
        running(shop, upstream, ROUTES, "--grace", "1h") as front,
        in_flight(front, upstream, order) as sent,
    ):
        stop(front, signal.SIGINT)
        front.process.send_signal(signal.SIGINT)

        assert_is_a_reported_doubt(sent.result(30), shop, order)
        assert exits_cleanly(front)


def test_past_the_grace_each_request_ends_as_far_as_it_came(shop, proxy, upstream, order):
    claiming, sending, reporting = (f"{order}-{each}" for each in ("claim", "send", "report"))
    held, release = set(), threading.Event()

    def hold(request):
        if request.writes_effect:
            step = request.body["spec"]["key"], request.body["status"]["state"]
            if step in ((claiming, "EXECUTING"), (reporting, "COMMITTED")):
                held.add(step)
                release.wait()

    proxy.before = hold
    with (
        running(shop, upstream, ROUTES, "--grace", "0s", via=proxy) as front,
        ThreadPoolExecutor(2) as pool,
        in_flight(front, upstream, sending) as sent,
    ):
        try:
            claimed, reported = (pool.submit(refund, front, key) for key in (claiming, reporting))
            eventually(lambda: len(held) == 2)
            front.process.terminate()
            claimed, reported, sent = claimed.result(), reported.result(), sent.result()
        finally:
            release.set()
        assert exits_cleanly(front)

    assert (claimed.status, claimed.problem) == (503, "stopping")
    assert claimed.headers["Kubeffect-Effect"] == shop.effect(claiming)["metadata"]["name"]
    assert (state(shop, claiming), upstream.about(claiming)) == ("FAILED", [])
    assert_is_a_reported_doubt(sent, shop, sending)
    assert (reported.status, reported.outcome) == (201, "done")
    assert state(shop, reporting) == "COMMITTED"


@pytest.mark.stores("cluster", pytest.param("postgres", marks=pytest.mark.slow))
def test_after_sigkill_a_new_proxy_replays_what_was_done_and_sends_no_doubt(space, upstream, order):
    space.policy()
    space.policy("brief", actions=["brief"], lease="2s")
    done = f"done-{order[1:]}"
    with running(space, upstream, ROUTES) as front:
        first = refund(front, done)
        with in_flight(front, upstream, order, "brief") as sent:
            front.close()
            assert isinstance(sent.exception(), ConnectionError)

    with running(space, upstream, ROUTES) as front:
        assert refund(front, done).body == first.body
        eventually(lambda: refund(front, order, "brief").status != 409)
        assert refund(front, order, "brief").status == 424

    assert state(space, order) == "AMBIGUOUS"
    assert "workerGone" in space.status(order)
    assert (len(upstream.about(order)), len(upstream.about(done))) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen"])
def test_a_port_that_is_taken_ends_it_with_the_cause(shop, flag):
    file = shop.directory / "taken.yaml"
    file.write_text(f"{{upstream: 'http://127.0.0.1:1', callers: one, routes: [{route()}]}}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        arguments = ("proxy", "--config", file, "--listen", "0", flag, port)
        done = shop.kubeffect(*arguments, role="executor", check=False)

    assert done.returncode == 1
    assert done.stderr == f"Error: Cannot listen on 127.0.0.1:{port}: Address already in use.\n"
