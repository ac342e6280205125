"""Whose key it is: no caller gets another's reply, and no change of credential runs a key again."""

import json
import re
from contextlib import closing

import pytest

from kubeffect.core.effects.callers import Caller
from tests.support.http_proxy import HttpProxy
from tests.support.proxy_intents import intent

VECTOR = "0123456789abcdef:2d8dddba49f679f81b92db19b6baf88d"
CALLERS = ["X-Tenant", "Authorization"]


def caller(*fields):
    return intent(fields=fields, callers=CALLERS).caller


def test_the_hash_is_the_protocols():
    text = b"authorization: Bearer sk_test_1\nx-tenant: acme\n"
    fields = [("X-Tenant", "acme"), ("User-Agent", "a"), ("Authorization", "Bearer sk_test_1")]

    assert Caller(text, salt="0123456789abcdef").hashed == VECTOR
    assert caller(*fields).matches(VECTOR)


@pytest.mark.parametrize("stored", ["", ":", VECTOR[:-1], VECTOR[:17], "é:é"])
def test_a_damaged_hash_is_nobodys(stored):
    assert not Caller(b"authorization: Bearer sk_test_1\nx-tenant: acme\n", "s").matches(stored)


def test_no_two_records_show_that_they_have_one_caller():
    first, second = (caller(("X-Tenant", "acme")) for _ in range(2))

    assert re.fullmatch("[0-9a-f]{16}:[0-9a-f]{32}", first.hashed)
    assert first.hashed[17:] != second.hashed[17:]
    assert first.matches(second.hashed)
    assert "acme" not in repr(first)


def test_each_value_and_its_header_tell_callers_apart():
    callers = [
        caller(),
        caller(("X-Tenant", "a")),
        caller(("X-Tenant", "A")),
        caller(("Authorization", "a")),
        caller(("X-Tenant", "a"), ("Authorization", "a")),
        caller(("X-Tenant", "a"), ("X-Tenant", "b")),
        caller(("X-Tenant", "b"), ("X-Tenant", "a")),
    ]
    for one in callers:
        assert [other for other in callers if other.matches(one.hashed)] == [one]
    assert not caller(("X-Tenant", "")).credentials
    assert not caller(("X-Tenant", "a"), ("Connection", "x-tenant")).credentials


@pytest.fixture(scope="module")
def front(served, upstream):
    asks = {"when": "args.body.amount > 100", "decision": "RequireApproval"}
    served.policy(rules=[asks, {"decision": "Allow"}])
    route = {"match": "POST /pay", "action": "pay", "key": "pay:{body.order}", "rejected": [401]}
    config = {"upstream": upstream.url, "callers": ["Authorization"], "routes": [route]}
    with closing(HttpProxy(served, config)) as front:
        yield front


def pay(front, order, who, amount=1):
    credential = {"Authorization": f"Bearer {who}-credential"} if who else {}
    return front.request("POST", "/pay", {"order": order, "amount": amount}, credential)


def senders(upstream, order):
    return [each.headers["Authorization"] for each in upstream.about(order)]


@pytest.mark.parametrize("status", [201, 500])
def test_a_rotated_credential_runs_nothing_again(front, served, upstream, order, status):
    upstream.scripts[order] = lambda it: it.reply(status, b'{"id": "private"}')
    pay(front, order, "old")

    # It cannot even learn whether it has guessed the request.
    for answer in (pay(front, order, "new"), pay(front, order, "new", 2), pay(front, order, None)):
        assert (answer.status, answer.problem) == (403, "other-caller")
        assert b"private" not in answer.body
    assert pay(front, order, "old").status == (201 if status == 201 else 424)
    assert senders(upstream, order) == ["Bearer old-credential"]
    assert "-credential" not in json.dumps(served.effect(f"pay:{order}")) + front.log


def test_a_bad_credential_does_not_block_the_real_caller(front, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(401)
    assert pay(front, order, "eve", 9).status == 401
    del upstream.scripts[order]

    first = pay(front, order, "ann")
    assert (first.status, pay(front, order, "ann").body) == (201, first.body)
    assert pay(front, order, "eve").status == 403
    assert senders(upstream, order) == ["Bearer eve-credential", "Bearer ann-credential"]


def test_a_refused_caller_gets_no_result_that_is_found_later(front, served, upstream, order):
    upstream.scripts[order] = lambda it: it.reply(401)
    pay(front, order, "eve")
    key, result = f"pay:{order}", {"id": "private"}
    served.ledger("settler").record_evidence(key, observed="present", source="hook", result=result)
    resolution = ("--committed", "--result", json.dumps(result), "--reason", "Ann paid by phone")
    served.kubeffect("resolve", key, *resolution, "--seen", "3", role="resolver")

    answer = pay(front, order, "eve")

    assert (answer.status, answer.outcome) == (208, "done")
    assert b"private" not in answer.body
    assert len(upstream.about(order)) == 1


def test_callers_with_no_credential_share_no_reply(front, served, upstream, order):
    first, again = pay(front, order, None), pay(front, order, None)

    assert (first.status, again.status, again.outcome) == (201, 208, "done")
    assert first.json["id"] not in again.body.decode() + json.dumps(served.effect(f"pay:{order}"))
    assert pay(front, order, "ann").status == 403
    assert senders(upstream, order) == [None]


def test_an_approval_is_for_the_caller_who_asked(front, served, upstream, order):
    assert pay(front, order, "ann", 900).status == 423
    assert pay(front, order, "eve", 1).problem == "other-caller"
    served.kubeffect("approve", f"pay:{order}", role="approver")

    assert pay(front, order, "eve", 900).problem == "other-caller"
    assert pay(front, order, "ann", 900).status == 201
    assert senders(upstream, order) == ["Bearer ann-credential"]


def test_a_seeded_result_is_given_to_nobody(front, served, upstream, order):
    row = json.dumps({"action": "pay", "key": f"pay:{order}", "result": {"id": "private"}})
    served.kubeffect("seed", "-f", "-", role="restorer", stdin=row)
    answer = pay(front, order, "ann")

    assert (answer.status, answer.outcome) == (208, "done")
    assert b"private" not in answer.body
    assert not upstream.about(order)
