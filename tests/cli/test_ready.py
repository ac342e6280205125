"""`list --ready` and `acknowledge`, and what the commands say of a doubt that was given up."""

import csv
import json
from contextlib import closing, suppress
from datetime import datetime

import pytest

import kubeffect
from kubeffect.engine.context import LedgerContext
from kubeffect.services import ready
from kubeffect.services.query import EffectFilter
from kubeffect.store.target import Target
from tests.cli.test_reading import start, view


@pytest.fixture
def shop(space):
    space.policy("mail", actions=["mail"], onDoubt="Silent")
    space.policy("held", actions=["held"], rules=[{"decision": "RequireApproval"}])
    space.policy()
    return space


def call(shop, action, key, error=TimeoutError):
    def fail():
        raise error

    endings = (TimeoutError, kubeffect.NotExecuted, kubeffect.ApprovalRequired)
    with kubeffect.context(order=key), suppress(*endings):
        shop.ledger().call(action, fail, key=key)


def push(shop, key, observed, **fields):
    shop.ledger("settler").record_evidence(key, observed=observed, source="bank", **fields)


def lines(shop, *flags):
    printed = view(shop, "list", "--ready", "-o", "jsonl", *flags).stdout
    return [json.loads(line) for line in printed.splitlines()]


@pytest.mark.slow
def test_every_output_says_why_since_when_and_whose(shop):
    for action, key in (("pay", "paid"), ("pay", "open"), ("mail", "lost"), ("held", "big")):
        call(shop, action, key)
    push(shop, "paid", "present")
    shop.ledger("approver").approve("big")

    found = lines(shop)
    table = view(shop, "list", "--ready").stdout.splitlines()
    items = json.loads(view(shop, "list", "--ready", "-o", "json").stdout)["items"]
    sheet = csv.DictReader(view(shop, "list", "--ready", "-o", "csv").stdout.splitlines())

    why = {"lost": "GivenUp", "paid": "Committed", "big": "Approved"}
    assert {each["key"]: each["reason"] for each in found} == why
    times = [datetime.fromisoformat(each["since"]) for each in found]
    assert times == sorted(times)
    for line, row, item, cells in zip(found, table[1:], items, sheet, strict=True):
        key, _, _, reason, _, context = row.split()
        assert line["context"] == json.loads(context) == {"order": key}
        assert item["ready"].items() <= line.items()
        assert (cells["ready"], cells["receipt"]) == (reason, line["receipt"])
    assert [each["key"] for each in lines(shop, "--state", "AMBIGUOUS")] == ["lost"]


def test_a_receipt_clears_only_the_readiness_that_was_listed(shop):
    call(shop, "mail", "a")
    call(shop, "held", "b")
    shop.ledger("approver").approve("b")
    first = [each["receipt"] for each in lines(shop)]
    push(shop, "a", "present")

    done = shop.kubeffect("acknowledge", *first, *first, role="executor")

    assert done.stderr.count("cleared nothing") == 2
    assert [(each["key"], each["reason"]) for each in lines(shop)] == [("a", "Committed")]
    by_key = shop.kubeffect("acknowledge", "a", check=False)
    assert (by_key.returncode, "not a receipt" in by_key.stderr) == (2, True)


def test_a_receipt_holds_through_the_attempt_that_takes_the_work_up(shop):
    call(shop, "pay", "a")
    push(shop, "a", "absent", finality_ref="no-1")
    (work,) = lines(shop)
    call(shop, "pay", "a", kubeffect.NotExecuted("declined"))

    shop.kubeffect("acknowledge", work["receipt"], role="executor")

    assert shop.ledger().ready() == []


def test_a_watch_prints_each_readiness_once_and_never_its_end(shop):
    call(shop, "mail", "before")
    call(shop, "held", "big")
    with start(shop, "list", "--ready", "--watch", "-o", "jsonl") as watch:

        def printed():
            line = json.loads(watch.stdout.readline())
            return line["key"], line["reason"]

        assert printed() == ("before", "GivenUp")
        shop.ledger().acknowledge(shop.ledger().get("before"))
        shop.ledger("approver").approve("big")
        assert printed() == ("big", "Approved")
        for _ in range(2):
            call(shop, "held", "big", kubeffect.NotExecuted("busy"))
            assert printed() == ("big", "Failed")
            shop.policy("held", actions=["held"])
        push(shop, "before", "present")
        assert printed() == ("before", "Committed")


def test_a_watch_gives_a_request_that_an_edit_of_the_policy_makes_ready(shop, monkeypatch):
    held = {"actions": ["held"], "rules": [{"decision": "RequireApproval"}]}
    call(shop, "held", "big")
    shop.ledger("approver").approve("big")
    shop.policy("held", **held, approvals={"required": 2})
    call(shop, "mail", "first")
    monkeypatch.setattr(ready, "_REVIEW_SECONDS", 0)
    context = LedgerContext(Target(kubeconfig=str(shop.kubeconfig("viewer"))), shop.name)

    with closing(ready.watch(context, EffectFilter(ready=True))) as batches:
        assert [work.effect.spec.key for work in next(batches)] == ["first"]
        shop.policy("held", **held)
        assert [work.effect.spec.key for work in next(batches)] == ["big"]


def test_a_policy_that_cannot_be_read_makes_nothing_ready(shop, proxy):
    call(shop, "pay", "a")
    push(shop, "a", "present")
    shop.policy(mode="Observe")
    proxy.before = lambda request: 403 if "/effectpolicies" in request.path else None

    with pytest.raises(kubeffect.LedgerUnavailable):
        shop.ledger(via=proxy).ready()


def test_a_watch_gives_observed_work_only_once_its_policy_enforces(shop, proxy, monkeypatch):
    call(shop, "mail", "first")
    call(shop, "pay", "observed")
    monkeypatch.setattr(ready, "_REVIEW_SECONDS", 3600)
    target = Target(kubeconfig=str(proxy.kubeconfig(shop.kubeconfig("viewer"))))

    def keys():
        return [work.effect.spec.key for work in next(batches)]

    with closing(
        ready.watch(LedgerContext(target, shop.name), EffectFilter(ready=True))
    ) as batches:
        assert keys() == ["first"]
        shop.policy(mode="Observe")
        push(shop, "observed", "present")
        call(shop, "mail", "second")
        assert keys() == ["second"]

        shop.policy(mode="Enforce")
        monkeypatch.setattr(ready, "_REVIEW_SECONDS", 0)
        assert keys() == ["observed"]


@pytest.mark.slow
def test_the_commands_say_that_a_doubt_was_given_up(shop):
    send = ("exec", "--action", "mail", "--key", "a", "--", "false")
    first, again = (shop.kubeffect(*send, role="executor", check=False) for _ in range(2))
    waited = view(shop, "wait", "a", check=False)

    assert (first.returncode, again.returncode, waited.returncode) == (4, 4, 4)
    assert "gives such a doubt up" in first.stderr
    assert "given up" in again.stderr
    assert "given up" in waited.stderr
    shown = view(shop, "show", "a").stdout
    assert "AMBIGUOUS (GivenUp)" in shown
    assert "under onDoubt: Silent" in shown
    assert view(shop, "list", "--all").stdout.split()[-1] == "GivenUp"
    assert json.loads(view(shop, "stats", "-o", "json").stdout)[0]["givenUp"] == 1
    assert "OnDoubt:  Silent" in view(shop, "policy", "explain", "mail").stdout
