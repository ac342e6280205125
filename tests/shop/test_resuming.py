"""Every order ends, with no person but the approver. What was done is read from the providers."""

import re
from collections import Counter
from itertools import pairwise

import pytest

from examples.shop.local.bad_day import BadDay
from examples.shop.local.faults import FEWEST_ORDERS, Fault, Plan
from tests.docs.pages import blocks, read
from tests.shop.guide import RESUME_PAGE

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def enforced(shop, guide, space):
    space.start_operator()
    guide.observe()
    guide.enforce()
    shop.start_webhook(KUBECONFIG=str(space.kubeconfig("settler")))
    return shop


def test_200_orders_end_done_or_declined_and_nothing_happens_twice(enforced, space):
    day = BadDay(enforced, 200, seed=1)

    day.run(space.ledger("approver"))

    assert_every_order_ended(day, space.ledger())
    outcomes = Counter(enforced.outcomes().values())
    done = [each.count().total() for each in (enforced.stripe, enforced.mail, enforced.carrier)]
    (quoted,) = blocks(read(RESUME_PAGE), "text")
    figures = [int(figure) for figure in re.findall(r"\d+", quoted)]
    assert figures == [outcomes["done"], outcomes["declined"], *done, 0, 0]
    assert day.faults.struck().total() == 120


@pytest.mark.slow
def test_control_without_the_resumer_orders_stay_open_until_it_starts(enforced, space):
    day, approver = BadDay(enforced, FEWEST_ORDERS, seed=2), space.ledger("approver")

    day.run(approver, resuming=False)

    never_sent = {
        order
        for (step, order), faults in day.plan.faults.items()
        if step in ("charge", "ship") and Fault.KILLED_BEFORE_SEND in faults[:1]
    }
    assert never_sent - day.plan.large
    assert day.open_orders() >= never_sent | day.plan.large
    assert day.open_orders() <= {order for _, order, _ in day.waits()}

    day.run(approver)
    assert_every_order_ended(day, space.ledger())


@pytest.mark.parametrize("count", [FEWEST_ORDERS, 49, 100, 101, 2000])
def test_every_seed_plans_every_kind_of_trouble(count):
    def kinds(seed):
        plan = Plan(range(1, count + 1), seed)
        assert plan.denied < plan.large
        return Counter((step, *faults) for (step, _), faults in plan.faults.items())

    assert all(kinds(seed) == kinds(0) for seed in range(1, 50))
    assert {fault for _, *faults in kinds(0) for fault in faults} == set(Fault)


def assert_every_order_ended(day, ledger):
    shop, plan = day.shop, day.plan
    records = {record.key: record for record in ledger.list()}
    history = [entry for each in records.values() for entry in each.resource["status"]["history"]]

    assert shop.outcomes() == {n: "done" if n in plan.paid else "declined" for n in plan.orders}
    once = dict.fromkeys(plan.paid, 1)
    assert shop.stripe.count() == once
    assert shop.carrier.count() == once
    assert shop.stripe.count("declined") == dict.fromkeys(plan.declined, 1)
    # The providers' own keys would hide a second send. Only a decline is ever asked for again.
    assert shop.stripe.count("replayed").keys() <= plan.declined
    assert not shop.carrier.count("replayed")
    assert not shop.stripe.entries("key reused") + shop.carrier.entries("key reused")

    def with_mail_fault(*faults):
        return {n for n in plan.paid if set(plan.faults.get(("receipt", n), ())) & set(faults)}

    never_taken = with_mail_fault(Fault.REQUEST_LOST, Fault.KILLED_BEFORE_SEND)
    taken = with_mail_fault(Fault.REPLY_LOST, Fault.KILLED_AFTER_SEND)
    assert shop.mail.count() == dict.fromkeys(plan.paid - never_taken, 1)
    given_up = {each.key for each in records.values() if each.state == "AMBIGUOUS"}
    assert given_up == {f"receipt:{order}" for order in never_taken | taken}

    planned = Counter((step, fault) for (step, _), each in plan.faults.items() for fault in each)
    assert day.faults.struck() == planned
    kills = sum(n for (step, fault), n in planned.items() if step != "resume" and "kill" in fault)
    assert shop.worker_logs().count("exited with 'signal 9 (SIGKILL)'") == kills

    assert {(step, reason) for step, _, reason in day.waits()} >= {
        ("charge", "AwaitingApproval"),
        ("charge", "OutcomeUnknown"),
        ("ship", "OutcomeUnknown"),
    }
    assert settlers(records) >= {
        ("stripe-webhook", "COMMITTED"),
        *((name, state) for name in ("stripe", "carrier") for state in ("COMMITTED", "FAILED")),
    }
    assert not ledger.list(needs_attention=True)
    assert not ledger.ready()
    assert {entry["source"] for entry in history} == {"Caller", "Executor", "Verifier", "Approver"}


def settlers(records):
    """Whose evidence ended a doubt, and how."""
    found = set()
    for record in records.values():
        history = record.resource["status"]["history"]
        for before, entry in pairwise(history):
            if (evidence := entry.get("evidence")) and entry["state"] != before["state"]:
                found.add((evidence.get("verifier") or evidence["source"], entry["state"]))
    return found
