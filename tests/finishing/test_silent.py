"""`onDoubt: Silent`: the key stays blocked, nobody is called, and the work goes on."""

from datetime import timedelta

import pytest
from freezegun import freeze_time

import kubeffect
from kubeffect.testing import WorkerKilled
from tests.finishing.shop import Shop, decline
from tests.support.waiting import eventually

GIVEN_UP = ("AMBIGUOUS", None)


def test_a_silent_doubt_is_given_up_and_ready(shop):
    shop.action = "mail"
    shop.doubt()

    assert (shop.state, shop.refusal(), shop.sent) == (GIVEN_UP, "GivenUp", 1)
    assert shop.key not in [record.key for record in shop.ledger.list(needs_attention=True)]
    shop.ledger.acknowledge(shop.ready)
    assert (shop.ready, shop.refusal()) == (None, "GivenUp")


def test_a_persons_cannot_tell_gives_up_too(shop):
    shop.doubt()
    assert shop.refusal() == "OutcomeUnknown"
    shop.resolve("AMBIGUOUS")
    assert (shop.state, shop.refusal(), shop.ready.state) == (GIVEN_UP, "GivenUp", "AMBIGUOUS")


def test_evidence_still_settles_it_and_makes_it_ready_again(shop):
    shop.action = "mail"
    shop.doubt(acted=False)
    shop.ledger.acknowledge(shop.ready)

    assert shop.push("absent", finality_ref="bounce") == ("FAILED", None)
    assert shop.ready.state == "FAILED"
    shop.call()
    assert shop.sent == 1


def test_a_conflict_is_never_silent(shop):
    shop.action = "mail"
    shop.doubt()
    assert shop.push("conflicting") == ("AMBIGUOUS", "Conflict")
    assert (shop.refusal(), shop.ready) == ("Conflict", None)


def test_a_lapsed_lease_is_given_up_until_its_worker_returns(served_shop, site):
    def stall():
        eventually(lambda: shop.ready)
        seen.extend((shop.state, shop.refusal()))

    shop, seen = served_shop, []
    shop.action = "brief-mail"
    shop.call(after=stall)

    assert (seen, shop.sent) == ([GIVEN_UP, "GivenUp"], 1)


def test_a_worker_that_returns_and_had_sent_nothing_makes_it_ready_again(memory_shop):
    def stall():
        shop.ledger.lapse_lease(shop.key)
        shop.ledger.acknowledge(shop.ready)
        decline()

    shop = memory_shop
    shop.action = "mail"
    with pytest.raises(kubeffect.NotExecuted):
        shop.call(before=stall)
    assert shop.ready.state == "FAILED"


def test_a_caller_learns_of_a_silent_lapse_with_no_operator(unserved_shop):
    def stall():
        eventually(lambda: shop.state == GIVEN_UP)
        seen.extend((shop.refusal(), shop.ready.state))

    shop, seen = unserved_shop, []
    shop.action = "brief-mail"
    shop.call(after=stall)
    assert seen == ["GivenUp", "AMBIGUOUS"]


def test_it_calls_nobody_and_pause_after_counts_it_until_a_person_has_looked(site, provider):
    def doubts():
        policy = site.admin.request("GET", site.path("effectpolicies", "counted"))
        return policy.get("status", {}).get("doubts")

    site.policy("counted", actions=["counted"], onDoubt="Silent", pauseAfter=2)
    first, second, third = shops = [Shop(provider, site.ledger) for _ in range(3)]
    for shop in shops:
        shop.action = "counted"
    first.doubt()
    first.ledger.acknowledge(first.ready)
    second.doubt()

    eventually(lambda: doubts() == 2)
    assert third.refusal() == "TooManyDoubts"
    first.resolve("AMBIGUOUS")
    eventually(lambda: doubts() == 1)
    third.call()
    eventually(lambda: site.events(first.key, "Resolved"))
    assert site.events(first.key, "OutcomeUnknown") == []


def test_no_other_value_is_taken(memory_shop):
    with pytest.raises(ValueError, match="onDoubt"):
        memory_shop.ledger.policy(onDoubt="Retry")


@pytest.mark.parametrize("pushed", [False, True])
def test_the_test_ledger_makes_a_killed_workers_doubt_ready_as_time_passes(memory_shop, pushed):
    shop = memory_shop
    shop.action = "mail"
    shop.ledger.kill_worker(shop.key)
    with pytest.raises(WorkerKilled):
        shop.call(after=lambda: pushed and shop.push("present"))
    assert shop.ready is None
    if pushed:
        shop.ledger.advance(3600)
        assert shop.state == ("COMMITTED", None)
    with freeze_time(timedelta(hours=1)):
        assert shop.ready.state == ("COMMITTED" if pushed else "AMBIGUOUS")
