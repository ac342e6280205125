"""The services on a store whose feed loses changes, and whose reads then fail once."""

from contextlib import contextmanager

import pytest

from kubeffect.api.effect import Effect
from kubeffect.engine.context import LedgerContext
from kubeffect.services import bulk, query, ready, reconcile
from kubeffect.services.feed import address
from kubeffect.store.errors import Unavailable
from kubeffect.store.target import Target
from kubeffect.testing import MemoryLedger, ReplyLost


class LossyStore:
    def __init__(self, store):
        self._store, self._is_down = store, False

    def __getattr__(self, name):
        return getattr(self._store, name)

    @contextmanager
    def follow(self, query, on_change, on_gap):
        def lose(change):
            self._is_down = True
            on_gap()

        with self._store.follow(query, lose, on_gap):
            yield

    def get(self, *args):
        was_down, self._is_down = self._is_down, False
        if was_down:
            raise Unavailable("no answer")
        return self._store.get(*args)


@pytest.fixture
def ledger():
    return MemoryLedger()


@pytest.fixture
def lossy_context(ledger):
    return LedgerContext(Target(), "default", store=LossyStore(ledger._store))


def doubt(ledger, key):
    ledger.lose_reply(key)
    with pytest.raises(ReplyLost):
        ledger.call("pay", lambda: None, key=key)
    return Effect.model_validate(ledger.get(key).resource)


def test_an_answer_that_the_feed_lost_is_read_from_the_store(ledger, lossy_context):
    ledger.verifier_finds("present")

    assert reconcile.one(lossy_context, doubt(ledger, "a"), 60).status.state == "COMMITTED"


def test_a_watch_shows_what_came_and_what_went_during_a_gap(ledger, lossy_context):
    listed, _ = [doubt(ledger, "a")], doubt(ledger, "b")
    changes = query.changes(lossy_context, query.EffectFilter(needs_attention=True), listed)

    came = next(changes)
    ledger.resolve("a", "COMMITTED")
    went = next(changes)

    assert [(each.spec.key, each.status.state) for each in (came, went)] == [
        ("b", "AMBIGUOUS"),
        ("a", "COMMITTED"),
    ]


def test_an_effect_that_was_deleted_and_made_again_is_not_waited_for(ledger):
    checked = doubt(ledger, "a")
    store = ledger._store

    def make_again(items, total, label):
        yield from items
        if label == "Writing":
            store.delete(store.get(Effect, *address(checked)))
            fresh = checked.metadata.replace(uid=None, resource_version=None, generation=None)
            store.create(checked.replace(metadata=fresh))

    def annotate(effect, now):
        return effect.replace(metadata=effect.metadata.replace(annotations={"asked": "yes"}))

    latest = bulk.write_and_wait(
        ledger._context, [checked], annotate, lambda _: False, 2, make_again
    )

    assert latest == [None]


def keys(batch):
    return [work.effect.spec.key for work in batch]


def settled(ledger, key):
    doubt(ledger, key)
    return ledger.resolve(key, "COMMITTED")


def test_work_that_became_ready_during_a_gap_is_given_and_the_rest_is_not_repeated(
    ledger, lossy_context
):
    settled(ledger, "a")
    batches = ready.watch(lossy_context, query.EffectFilter(ready=True))

    first = next(batches)
    settled(ledger, "b")

    assert (keys(first), keys(next(batches))) == (["a"], ["b"])


def test_work_that_was_taken_up_while_its_news_was_on_the_way_is_not_given(ledger):
    settled(ledger, "a")
    context = LedgerContext(Target(), "default", store=ledger._store)
    batches = ready.watch(context, query.EffectFilter(ready=True))
    next(batches)

    ledger.acknowledge(settled(ledger, "b"))
    settled(ledger, "c")

    assert keys(next(batches)) == ["c"]
