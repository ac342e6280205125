"""The stand-in for Stripe, as Stripe's own SDK sees it."""

from contextlib import closing

import pytest
import stripe

from examples.shop.local.providers import DAY, DECLINED_CARD, Stripe


@pytest.fixture
def server(tmp_path):
    with closing(Stripe(tmp_path / "stripe.jsonl")) as server:
        yield server


@pytest.fixture
def charge(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    client = stripe.StripeClient("sk_test_local", base_addresses={"api": server.url})

    def charge(key, card="pm_card_visa"):
        payment = {"amount": 5, "payment_method": card, "metadata": {"order": 1}}
        return client.v1.payment_intents.create(payment, {"idempotency_key": key})

    return charge


def test_a_key_replays_for_a_day_and_is_then_forgotten(server, charge):
    server.clock = lambda: 0
    first = charge("a")
    server.clock = lambda: DAY - 1
    again = charge("a")
    assert (again.id, again.last_response.headers["Idempotent-Replayed"]) == (first.id, "true")
    assert server.count() == {1: 1}

    server.clock = lambda: DAY
    assert charge("a").id != first.id
    assert server.count() == {1: 2}


def test_a_decline_is_replayed_and_its_key_refuses_another_card(server, charge):
    for _ in range(2):
        with pytest.raises(stripe.CardError) as declined:
            charge("a", DECLINED_CARD)
        assert declined.value.http_status == 402
    with pytest.raises(stripe.IdempotencyError):
        charge("a")

    assert (server.count("declined"), server.count()) == ({1: 1}, {})
