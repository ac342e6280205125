"""Choosing a ledger, and reading from it."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import kubeffect
from kubeffect import AmbiguousEffect, EffectInProgress, InvalidCall, NotExecuted
from kubeffect.concurrency import ticks
from kubeffect.engine import context
from kubeffect.store import deadline
from kubeffect.store.kubernetes import config
from tests.library.shop import new_key, raises


@kubeffect.protect("shop.note", key="{key}")
def note(key): ...


def test_importing_and_decorating_load_nothing_heavy():
    program = (
        "import sys, kubeffect; kubeffect.Ledger(); kubeffect.protect('a', key='{k}')(lambda k: k);"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "kubeffect" in loaded
    assert not {"kopf", "aiohttp", "cel", "celpy", "kubernetes", "rattler"} & set(loaded)


@pytest.mark.parametrize("is_async", [False, True])
def test_the_time_that_loading_the_client_takes_is_not_the_claims(shared, monkeypatch, is_async):
    ledger, load, key = shared.ledger(), config.load, new_key()

    def load_for_an_hour(target):
        loaded = load(target)
        monkeypatch.setattr(deadline, "ticks", later)
        monkeypatch.setattr(context, "ticks", later)
        return loaded

    async def answer():
        return "sent"

    def later():
        return ticks() + 3600

    monkeypatch.setattr(config, "load", load_for_an_hour)

    if is_async:
        assert asyncio.run(ledger.acall("shop.note", answer, key=key)) == "sent"
    else:
        assert ledger.call("shop.note", lambda: "sent", key=key) == "sent"
    assert deadline.ticks is later


def test_the_default_ledger_follows_the_environment_at_each_call(shared, space, monkeypatch):
    space.policy()
    monkeypatch.setenv("KUBECONFIG", str(shared.kubeconfig("executor")))
    monkeypatch.delenv("KUBEFFECT_NAMESPACE", raising=False)
    note(key := new_key())
    assert note.effect(key).namespace == shared.name

    monkeypatch.setenv("KUBEFFECT_NAMESPACE", space.name)
    with pytest.raises(kubeffect.LedgerUnavailable) as refusal:
        note(key)
    assert (refusal.value.reason, refusal.value.namespace) == ("Forbidden", space.name)
    assert shared.ledger(namespace=shared.name).get(key).state == "COMMITTED"

    monkeypatch.setenv("KUBECONFIG", str(space.kubeconfig("executor")))
    note(key)
    assert space.status(key)["state"] == "COMMITTED"


def test_use_reaches_new_threads_but_stays_within_a_task(shared, ledger, space):
    space.policy()
    other, in_thread, in_task, beside = space.ledger(), new_key(), new_key(), new_key()

    async def two_tasks():
        meet = asyncio.Barrier(2)

        async def chooses():
            with kubeffect.use(other):
                await meet.wait()
                note(in_task)
                await meet.wait()

        async def does_not():
            await meet.wait()
            note(beside)
            await meet.wait()

        await asyncio.gather(chooses(), does_not())

    with kubeffect.use(ledger):
        with kubeffect.use(other), ThreadPoolExecutor() as threads:
            threads.submit(note, in_thread).result()
        asyncio.run(two_tasks())

    assert {record.key for record in other.list()} == {in_thread, in_task}
    assert [key for key in (in_thread, in_task, beside) if shared.effect(key)] == [beside]


def test_reading_never_executes_or_writes(shop):
    refund, ledger = shop.protected(), shop.ledger
    readers = [
        refund.effect,
        ledger.get,
        lambda key: ledger.wait(key, 0),
        lambda key: asyncio.run(refund.aeffect(payment=key)),
        lambda key: asyncio.run(ledger.aget(key)),
    ]
    assert [read(shop.key) for read in readers] == 5 * [None]
    assert {request.method for request in shop.proxy.requests} == {"GET"}

    reply = shop.refund()
    assert [read(shop.key).result for read in readers] == 5 * [reply]
    assert shop.sent == 1


def test_list_returns_what_matches_every_filter(shop):
    shop.refund_another()
    shop.action, keys = f"shop.{new_key()}", {}
    for name, error in [("refused", NotExecuted), ("doubt", OSError), ("resolved", OSError)]:
        shop.key = keys[name] = new_key()
        with pytest.raises(error):
            shop.refund(before=raises(error()))
    shop.resolve("FAILED")

    def listed(**filters):
        found = [record.key for record in shop.ledger.list(action=shop.action, **filters)]
        return {name for name, key in keys.items() if key in found}, len(found)

    assert listed() == (set(keys), 3)
    assert listed(state="FAILED") == ({"refused", "resolved"}, 2)
    assert listed(state=kubeffect.State.AMBIGUOUS) == listed(needs_attention=True) == ({"doubt"}, 1)
    assert listed(awaiting_retry=True) == ({"resolved"}, 1)
    assert shop.ledger.list(action=f"{shop.action},status.state=FAILED") == []
    with pytest.raises(InvalidCall, match="COMMITTED"):
        listed(state="done")


def test_wait_outlasts_a_running_call_and_if_asked_a_doubt(shop):
    shop.provider.answers_writes.clear()
    shop.provider.lose_replies.add(shop.key)
    shop.in_thread(shop.refund)
    shop.reaches("EXECUTING")
    with pytest.raises(EffectInProgress):
        shop.ledger.wait(shop.key, 0.05)
    settled = shop.in_thread(lambda: shop.ledger.wait(shop.key, settled=True))

    shop.provider.answers_writes.set()
    assert shop.ledger.wait(shop.key).state == "AMBIGUOUS"
    with pytest.raises(AmbiguousEffect):
        shop.ledger.wait(shop.key, 0.05, settled=True)

    shop.resolve("COMMITTED")
    assert (settled.result().state, shop.sent) == ("COMMITTED", 1)
