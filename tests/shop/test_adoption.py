"""Follows the guide. What was done is read from the providers' logs, never from the ledger."""

import itertools
import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from examples.shop.local.providers import DECLINED_CARD
from tests.docs.pages import read
from tests.shop.guide import NEW, OLD
from tests.support.proxy import DROP_REQUEST
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)


class Story:
    def __init__(self, shop, guide, space):
        self.shop, self.guide, self.space = shop, guide, space
        self.orders = []
        self._numbers = itertools.count(1)

    def order(self):
        """The number of one more order, which must be charged and shipped once in the end."""
        self.orders.append(number := next(self._numbers))
        return number

    def fulfil(self, losing=None):
        order = self.order()
        if losing:
            losing.lose_reply(order)
        self.shop.fulfil(order)
        return order

    def hold(self, provider):
        """An order whose worker waits for this provider, which has acted."""
        order = self.order()
        reply = provider.hold_reply(order)
        self.shop.place(order)
        eventually(reply.has_acted.is_set)
        return order, reply

    def replace_killed(self, order, module):
        self.shop.kill_worker(self.shop.worker_of(order))
        return self.shop.start_worker(module)

    def roll_out(self, module):
        for worker in [each for each in self.shop.workers if each.pid]:
            self.shop.start_worker(module)
            self.shop.stop_worker(worker)

    def receipts(self, order):
        return self.shop.mail.count()[order]

    def counted_receipts(self):
        row = self.guide.stats("shop.receipt")
        return Counter(replays=row["wouldReplay"], **row["wouldRefuseByReason"])

    def extra_receipts(self):
        return sum(count - 1 for count in self.shop.mail.count().values())

    @contextmanager
    def traffic(self):
        """A customer who orders again and again. The last order is done when the block ends."""
        closed = threading.Event()

        def keep_ordering():
            self.fulfil()
            while not closed.wait(0.3):
                self.fulfil()

        with ThreadPoolExecutor(1) as pool:
            customer = pool.submit(keep_ordering)
            try:
                yield
            finally:
                closed.set()
            customer.result()

    def assert_each_order_was_charged_and_shipped_once(self):
        once = dict.fromkeys(self.orders, 1)
        assert self.shop.stripe.count() == once, "the charges"
        assert self.shop.carrier.count() == once, "the parcels"
        assert self.shop.mail.count().keys() == once.keys(), "the receipts"
        assert not self.shop.stripe.entries("key reused") + self.shop.carrier.entries("key reused")


@pytest.fixture
def story(shop, guide, space):
    return Story(shop, guide, space)


def test_the_shop_goes_from_unprotected_to_enforced_and_back_under_traffic(story, proxy):
    story.space.start_operator()
    story.shop.start_worker(OLD)
    story.shop.start_worker(OLD)
    with story.traffic():
        early = story.fulfil()
        assert story.guide.observe().count("Observe") == 3
        deploy_beside_old_workers(story)
    observe_duplicate_receipts(story)
    observe_without_the_ledger(story, proxy)
    with story.traffic():
        story.guide.seed()
        assert "3 keys" in story.guide.seed_unrecorded()
        enforce_with_a_message_in_flight(story)
        meet_the_same_faults_enforced(story, early)
    eventually(lambda: not story.space.ledger().ready() and story.shop.is_idle())
    story.shop.resumer.stop()
    with story.traffic():
        go_back_and_forward_again(story)

    story.assert_each_order_was_charged_and_shipped_once()
    assert not story.space.ledger().list(needs_attention=True)
    assert not story.guide.not_run


def deploy_beside_old_workers(story):
    shop = story.shop
    # Both old workers are busy, so the first new one gets the message of the one that is killed.
    (killed, _), (lost, reply) = story.hold(shop.stripe), story.hold(shop.stripe)
    old = shop.worker_of(lost)
    story.replace_killed(killed, NEW)
    shop.outcome(killed)
    assert shop.stripe.count("replayed")[killed] == 1
    assert story.space.status(f"charge:{killed}")["state"] == "COMMITTED"
    reply.release()
    shop.outcome(lost)

    for provider in (shop.stripe, shop.carrier):
        story.fulfil(losing=provider)
    # And the other way round: an old worker repeats what a new one has done.
    eventually(lambda: shop.fulfil(killed) and shop.worker_of(killed) is old)
    shop.start_worker(NEW)
    shop.stop_worker(old)


def observe_duplicate_receipts(story):
    shop = story.shop
    eventually(shop.is_idle)
    counted, extra = story.counted_receipts(), story.extra_receipts()
    with story.traffic():
        lost = story.fulfil(losing=shop.carrier)
        killed, _ = story.hold(shop.carrier)
        story.replace_killed(killed, NEW)
        shop.outcome(killed)
        in_doubt = story.fulfil(losing=shop.mail)

    assert [story.receipts(order) for order in (lost, killed, in_doubt)] == [2, 2, 2]
    assert story.extra_receipts() - extra == 3
    assert story.counted_receipts() - counted == {"replays": 2, "GivenUp": 1}
    assert "WOULD-REPLAY" in story.guide.read_counts()
    assert f"receipt:{in_doubt}" in story.guide.run("kubeffect list --state AMBIGUOUS", "viewer")
    story.guide.resolve(f"receipt:{in_doubt}")
    eventually(lambda: not story.space.ledger().list(state="AMBIGUOUS"))


def observe_without_the_ledger(story, proxy):
    shop = story.shop
    yet_to_read_the_policy = {worker for worker in shop.workers if worker.pid}
    while yet_to_read_the_policy:
        yet_to_read_the_policy.discard(shop.worker_of(story.fulfil()))

    proxy.before = lambda request: DROP_REQUEST
    order = story.fulfil()
    proxy.before = lambda request: None
    shop.stop_worker(shop.worker_of(order))
    shop.start_worker(NEW)

    assert story.space.effect(f"charge:{order}") is None
    lines = (shop.directory / "unrecorded.jsonl").read_text().splitlines()
    keys = [json.loads(line)["key"] for line in lines]
    assert keys == [f"charge:{order}", f"receipt:{order}", f"ship:{order}"]


def enforce_with_a_message_in_flight(story):
    order, reply = story.hold(story.shop.carrier)
    story.guide.enforce()
    story.shop.start_resumer()
    reply.release()
    story.shop.outcome(order)
    assert story.receipts(order) == 1


def meet_the_same_faults_enforced(story, early):
    shop, extra = story.shop, story.extra_receipts()
    shop.skip_a_day()
    shop.fulfil(early)
    killed, _ = story.hold(shop.stripe)
    story.replace_killed(killed, NEW)
    story.fulfil(losing=shop.carrier)
    shop.outcome(killed)

    given_up = story.fulfil(losing=shop.mail)
    assert story.space.status(f"receipt:{given_up}")["state"] == "AMBIGUOUS"

    assert shop.fulfil(9000, card=DECLINED_CARD) == "declined"
    assert story.space.status("charge:9000")["state"] == "FAILED"
    assert story.extra_receipts() == extra


def go_back_and_forward_again(story):
    shop = story.shop
    story.guide.observe_again()
    repeated = story.fulfil()
    # A worker may hold the enforcing policy in its cache for a moment.
    eventually(lambda: shop.fulfil(repeated) and story.receipts(repeated) > 1)

    story.roll_out(OLD)
    shop.fulfil(repeated)
    unrecorded = story.fulfil(losing=shop.stripe)
    story.roll_out(NEW)
    for doubt in story.space.ledger().list(state="AMBIGUOUS", action="shop.receipt"):
        story.guide.resolve(doubt.key)
    story.guide.seed()
    story.guide.enforce()
    shop.start_resumer()

    shop.skip_a_day()
    shop.fulfil(unrecorded)
    assert story.receipts(unrecorded) == 1


def test_control_a_worker_that_drops_the_providers_key_charges_twice(story):
    shop, kept = story.shop, '    idempotency_key="charge-{order.id}",\n'
    (shop.directory / "careless.py").write_text(
        read("examples/shop/protected.py").replace(kept, "")
    )
    story.guide.observe()
    shop.start_worker(OLD)

    order, _ = story.hold(shop.stripe)
    story.replace_killed(order, "careless")
    shop.outcome(order)

    assert shop.stripe.count() == {order: 2}
    with pytest.raises(AssertionError, match="the charges"):
        story.assert_each_order_was_charged_and_shipped_once()


def test_control_a_seed_from_before_the_last_old_worker_went_leaves_a_second_charge(story):
    shop = story.shop
    story.guide.observe()
    shop.start_worker(OLD)
    seeded = story.fulfil()
    story.guide.seed()
    missed = story.fulfil()
    story.roll_out(NEW)
    assert "0 keys" in story.guide.seed_unrecorded()
    story.guide.enforce()

    shop.skip_a_day()
    shop.fulfil(seeded)
    shop.fulfil(missed)

    assert shop.stripe.count() == {seeded: 1, missed: 2}
