"""Replies that are not the API server's, and an event loop that leaves a write in flight."""

import asyncio
import itertools
import secrets
import threading
import time

import pytest
import yaml

import kubeffect
from kubeffect import LedgerUnavailable
from tests.library.shop import written

OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
REPLIES = {
    "not HTTP": b"SSH-2.0-OpenSSH\r\n",
    "half a head": OK + b"Content-",
    "half a body": OK + b'Content-Length: 99\r\n\r\n{"apiVersion":',
    "half a chunk": OK + b'Transfer-Encoding: chunked\r\n\r\n63\r\n{"apiVersion":',
    "half a body of no stated length": OK + b'\r\n{"apiVersion":',
    "a sign-in page": OK + b"\r\n<html>Sign in</html>",
    "a gateway's success": OK + b'\r\n{"status": "ok"}',
    "a gateway's error": b'HTTP/1.1 503 Busy\r\nConnection: close\r\n\r\n{"details": "later"}',
}


def endless(piece, pause):
    def answer(stream):
        stream.write(OK + b"\r\n")
        while True:
            stream.write(piece)
            time.sleep(pause)

    return answer


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_a_reply_that_is_broken_or_foreign_counts_as_lost(any_shop, reply):
    any_shop.refund_another()
    writes = itertools.count(1)

    def all_but_every_third_write(request):
        if request.writes_effect and next(writes) % 3:
            return lambda stream: stream.write(reply)
        return None

    any_shop.proxy.before = all_but_every_third_write
    result = any_shop.refund()
    assert any_shop.reasons == ["Claimed", "Returned"]
    assert (any_shop.refund(), any_shop.sent) == (result, 1)


@pytest.mark.parametrize(
    "answer",
    [lambda stream: stream.write(REPLIES["a gateway's success"]), endless(b" ", 0.05)],
    ids=["foreign", "trickling"],
)
def test_a_server_that_never_gives_a_real_reply_is_unavailable(any_shop, answer):
    any_shop.ledger._context.timeout = 0.5
    any_shop.proxy.before = lambda request: answer
    with pytest.raises(LedgerUnavailable) as refused:
        any_shop.in_thread(any_shop.refund).result(30)
    assert (refused.value.reason, any_shop.sent) == ("Unreachable", 0)


@pytest.fixture
def warm(shop, monkeypatch):
    """An async caller whose next claim is sent from the event loop."""
    monkeypatch.setattr("kubeffect.engine.policy_cache.MAX_AGE", 3600)
    shop.refund_another()
    shop.is_async = True
    return shop


def test_an_endless_reply_is_not_read_to_its_end(warm):
    def flood(stream):
        stream.write(OK + b"\r\n")
        for _ in range(256):
            stream.write(b" " * 2**20)
        read_it_all.set()

    read_it_all = threading.Event()
    hit = warm.proxy.fail_once(flood, written)
    warm.refund()
    assert hit
    assert not read_it_all.is_set()
    assert (warm.status["state"], warm.sent) == ("COMMITTED", 1)


async def in_flight(shop, state, side):
    """A call whose write of `state` is held back until `go_on`, before or after it is stored."""
    arrived = threading.Event()

    def hold(request):
        if written(request).get("state") == state and not arrived.is_set():
            arrived.set()
            shop.go_on.wait()

    setattr(shop.proxy, side, hold)
    call = asyncio.create_task(shop.protected()(shop.key))
    assert await asyncio.to_thread(arrived.wait, 60)
    return call


@pytest.mark.parametrize("side", ["before", "after"])
@pytest.mark.parametrize(
    ("write", "end", "sent"), [("EXECUTING", "FAILED", 0), ("COMMITTED", "COMMITTED", 1)]
)
def test_cancelling_a_write_in_flight_leaves_a_true_record(warm, side, write, end, sent):
    async def cancel():
        call = await in_flight(warm, write, side)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(cancel())
    warm.go_on.set()
    warm.reaches(end)
    assert (len(warm.reasons), warm.sent) == (2, sent)
    warm.refund()
    assert (warm.status["state"], warm.sent) == ("COMMITTED", 1)


def test_a_loop_that_is_blocked_for_longer_than_the_timeout_still_takes_its_claim(warm):
    async def block():
        call = asyncio.create_task(warm.protected()(warm.key))
        warm.ledger._context.timeout = 1
        await asyncio.sleep(0)
        warm.ledger._context.timeout = 60
        warm.reaches("EXECUTING")
        time.sleep(1.5)  # noqa: ASYNC251
        await call

    asyncio.run(block())
    assert (warm.status["state"], warm.sent) == ("COMMITTED", 1)


def edited(kubeconfig, copy, edit):
    config = yaml.safe_load(kubeconfig.read_text())
    edit(config)
    copy.write_text(yaml.safe_dump(config))
    return copy


def test_signing_in_again_does_not_move_a_ledger_to_another_namespace(shop, tmp_path):
    def enter(namespace):
        def edit(config):
            config["contexts"][0]["context"]["namespace"] = namespace

        return edited(original, tmp_path / "config", edit)

    original = shop.ledger._context.target.kubeconfig
    shop.ledger = kubeffect.Ledger(kubeconfig=enter(shop.ledger._context.namespace), timeout=60)
    result = shop.refund()
    enter("default")
    hit = shop.proxy.fail_once(401, lambda request: True)
    assert [shop.refund(), shop.refund()] == [result, result]
    assert hit
    assert shop.sent == 1


def test_a_password_in_the_address_of_the_server_is_not_shown(shop, tmp_path):
    def edit(config):
        cluster = config["clusters"][0]["cluster"]
        cluster["server"] = cluster["server"].replace("//", f"//me:{password}@")

    password = secrets.token_hex()
    kubeconfig = edited(shop.ledger._context.target.kubeconfig, tmp_path / "config", edit)
    shop.proxy.before = lambda request: lambda stream: None
    with pytest.raises(LedgerUnavailable) as refused:
        kubeffect.Ledger(kubeconfig=kubeconfig, timeout=1).get(shop.key)
    assert password not in str(refused.value)
