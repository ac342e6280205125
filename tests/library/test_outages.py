"""Workers that fall silent and may still send, and callers that meet what they left."""

import json
import os
import re
import signal
import threading

import pytest

from kubeffect import AmbiguousEffect, LedgerUnavailable
from tests.library.shop import FORK, SETTLER
from tests.library.test_hooks import doubted, lookup, refused
from tests.support.proxy import DROP_REQUEST
from tests.support.waiting import eventually


def redelivered(shop):
    """Another caller, which reaches the API server directly and has a hook."""
    ledger = shop.space.ledger(SETTLER)

    def refund(payment: str, amount: int = 100) -> dict:
        return shop.provider.send(payment, amount=amount)

    protect = ledger.protect(
        shop.action, key="{payment}", reconcile=lookup(shop), absence_is_final_after=1
    )
    try:
        return protect(refund)(shop.key)
    except AmbiguousEffect as doubt:
        return str(doubt)


def outwait_the_window(shop):
    """Until a read has begun over two windows after the lease's end."""
    shop.lapses()
    store = shop.space.ledger()._context.store
    store.user()
    began = store.now()
    eventually(lambda: (store.now() - began).total_seconds() > 2)


@pytest.mark.parametrize("has_sent", [False, True])
def test_an_outage_longer_than_the_lease_ends_in_one_payment_and_no_person(shop, has_sent):
    shop.action, claimed = "brief.refund", threading.Event()

    def pause():
        shop.proxy.before = lambda request: DROP_REQUEST
        claimed.set()
        shop.go_on.wait()

    call = shop.in_thread(shop.refund, **{"after" if has_sent else "before": pause})
    assert claimed.wait(60)
    shop.provider.hidden.add(shop.key)
    shop.lapses()
    before = shop.space.effect(shop.key)
    with pytest.raises(AmbiguousEffect, match="may still send"):
        shop.space.ledger().call(shop.action, lambda payment: None, key=shop.key, args=(shop.key,))
    assert shop.space.effect(shop.key) == before
    if not has_sent:
        outwait_the_window(shop)
        assert "not known to be gone" in redelivered(shop)

    shop.proxy.before = lambda request: None
    eventually(lambda: shop.space.ledger().get(shop.key).state == "EXECUTING")
    shop.go_on.set()

    assert [call.result()] == shop.provider.writes
    assert (shop.status["state"], shop.status.get("attention")) == ("COMMITTED", None)


@pytest.mark.parametrize("ending", ["thawed", "killed", "killed and never reaped"])
def test_a_frozen_workers_key_is_blocked_for_as_long_as_it_lives(shop, ending):
    shop.action, claimed = "brief.refund", FORK.Event()

    def freeze():
        claimed.set()
        os.kill(os.getpid(), signal.SIGSTOP)

    worker = shop.fork(lambda: shop.refund(before=freeze))
    assert claimed.wait(60)
    outwait_the_window(shop)
    assert "not known to be gone" in redelivered(shop)
    assert "still running on this machine" in shop.space.kubeffect("show", shop.key).stdout
    assert shop.sent == 0

    os.kill(worker.pid, signal.SIGCONT if ending == "thawed" else signal.SIGKILL)
    if ending != "killed and never reaped":
        worker.join()

    result = eventually(lambda: isinstance(answer := redelivered(shop), dict) and answer)
    assert [result] == shop.provider.writes
    assert ("FinallyAbsent" in shop.reasons) == (ending != "thawed")
    assert (shop.status["state"], shop.status.get("attention")) == ("COMMITTED", None)


def test_a_person_is_told_of_the_worker_before_a_failure_is_written(shop):
    shop.action = "brief.refund"
    worker = shop.fork(lambda: shop.refund(before=lambda: os.kill(os.getpid(), signal.SIGSTOP)))
    eventually(lambda: shop.status)
    shop.lapses()

    def told():
        words = ("resolve", shop.key, "--failed", "--reason", "looked", "--dry-run")
        return shop.space.kubeffect(*words, role="resolver").stderr

    def told_in_bulk():
        row = json.dumps({"key": shop.key, "attempt": 1, "outcome": "failed", "reason": "looked"})
        words = ("resolve", "-f", "-", "--dry-run")
        return shop.space.kubeffect(*words, role="resolver", stdin=row).stderr

    assert re.search(f"process {worker.pid} on .* may yet send", told())
    assert "may yet send" in told_in_bulk()
    worker.kill()
    worker.join()
    assert "It has ended" in told()
    assert "may have sent it first" in told_in_bulk()
    refused(shop, lambda binding: None)
    assert "It is gone, and cannot send" in told()
    assert shop.status["workerGone"]["by"] == shop.space.user("executor")


def test_a_persons_word_that_it_acted_stops_a_retry_with_the_operator_down(any_shop):
    doubted(any_shop, acted=True, role="executor")
    any_shop.resolve("FAILED")

    any_shop.space.propose(any_shop.key, "COMMITTED")

    with pytest.raises(AmbiguousEffect) as refusal:
        any_shop.refund()
    assert (refusal.value.reason, any_shop.sent) == ("ResolutionWaiting", 1)


@pytest.mark.parametrize("fault", [DROP_REQUEST, 503, 403])
def test_a_retry_that_finds_its_key_taken_and_cannot_read_it_is_not_sure(any_shop, fault):
    any_shop.refund()
    any_shop.be_impatient()
    any_shop.proxy.before = lambda r: fault if r.method == "GET" and "/effects/" in r.path else None

    with pytest.raises(LedgerUnavailable) as refusal:
        any_shop.refund()

    error = refusal.value
    assert (error.agent_outcome, error.safe_to_retry) == ("not_sure_if_saved", False)
    assert any_shop.sent == 1
