"""Under `mode: Observe` every request is sent, and Enforce then knows what was done."""

import json

import pytest

from tests.proxy.refunds import ALICE, BOB, command, refund, route, running, state, stats

pytestmark = pytest.mark.stores("cluster", "postgres")

ACTIONS = ("counted", "keyless", "shared", "switched")


@pytest.fixture(scope="module")
def front(shop, upstream):
    for action in ACTIONS:
        shop.policy(action, actions=[action], mode="Observe", paused=action == "counted")
    with running(shop, upstream, [route(action) for action in ACTIONS]) as front:
        yield front


def test_every_request_is_sent_and_counted(front, shop, upstream, order):
    answers = [
        refund(front, order, "counted"),
        refund(front, order, "counted"),
        refund(front, order, "counted", amount=2),
        refund(front, order, "counted", BOB),
    ]

    assert {(each.status, each.outcome) for each in answers} == {(201, "done")}
    assert len({each.body for each in answers}) == len(upstream.about(order)) == 4
    first, repeat, *others = (each.headers["Idempotency-Key"] for each in upstream.about(order))
    assert first == repeat not in others
    counts = stats(shop, "counted")
    assert counts["wouldReplay"] == 1
    assert counts["wouldRefuseByReason"] == {"Mismatch": 1, "OtherCaller": 1, "PausedBySpec": 1}
    assert "1 call that ran under mode: Observe, as OtherCaller" in command(
        shop, "viewer", "show", order
    )


def test_a_repeat_keeps_its_own_idempotency_key_and_its_own_ending(front, upstream, order):
    refund(front, order, "shared", {"Idempotency-Key": f"{order}-1"})
    upstream.scripts[order] = lambda it: None

    again = refund(front, order, "shared", {"Idempotency-Key": f"{order}-2"})

    assert (again.problem, again.outcome) == ("no-reply", "not_sure_if_saved")
    assert "will not be sent again" not in again.json["detail"]
    assert upstream.about(order)[-1].headers["Idempotency-Key"] == f"{order}-2"


@pytest.mark.parametrize("amount", [1, 2], ids=["the same request", "another"])
def test_the_callers_own_retry_is_still_known_to_the_upstream(front, shop, upstream, order, amount):
    """After a refusal, an SDK makes a new call, loses the reply, and sends that call again."""
    keys = [f"{order}-1", f"{order}-2", f"{order}-2"]
    upstream.scripts[order] = lambda it: it.reply(402)
    refund(front, order, "shared", {"Idempotency-Key": keys[0]}, amount=1)
    upstream.scripts[order] = lambda it: None

    for key in keys[1:]:
        refund(front, order, "shared", {"Idempotency-Key": key}, amount=amount)

    assert [each.headers["Idempotency-Key"] for each in upstream.about(order)] == keys
    assert shop.effect(order)["spec"]["attempt"]["idempotencyKey"] == keys[1]


def test_a_request_with_no_key_is_sent_and_logged(front, upstream, order):
    answer = front.request("POST", "/keyless", {"id": order}, ALICE)

    assert (answer.status, answer.outcome, len(upstream.about(order))) == (201, "done", 1)
    assert "A request of keyless is sent with no record" in front.log


def test_evidence_by_key_may_be_of_another_callers_request(front, shop, upstream, order):
    upstream.scripts[order] = lambda it: None
    refund(front, order, "shared", amount=1)
    refund(front, order, "shared", BOB, amount=2)

    record = shop.ledger("settler").record_evidence(order, observed="present", source="webhook")

    assert (record.attention, state(shop, order)) == ("Conflict", "AMBIGUOUS")


def test_enforce_stops_the_very_next_repeat(front, shop, upstream, order):
    first, _ = refund(front, order, "switched"), refund(front, order, "switched")

    shop.policy("switched", actions=["switched"])

    assert refund(front, order, "switched").body == first.body
    assert front.request("POST", "/switched", json.dumps(order).encode()).problem == "no-key"
    assert len(upstream.about(order)) == 2
