"""`kubeffect.context`: what a caller says about its calls."""

import asyncio
from decimal import Decimal
from uuid import UUID

import pytest
from pydantic import SecretStr

import kubeffect
from kubeffect import InvalidCall, NotExecuted, PolicyDenied
from tests.library.shop import new_key, raises


def test_it_is_stored_exactly_and_is_no_part_of_the_calls_identity(any_shop):
    shop, exact = any_shop, {"order": 2**70, "price": 1.0, "coupon": None, "note": "größe"}
    with kubeffect.context(agent="outer", id=UUID(int=1)), kubeffect.context(agent="a", **exact):
        first = shop.refund()
    shop.space.patch(shop.key, {"metadata": {"labels": {"seen": "yes"}}}, None)
    with kubeffect.context(agent="another"):
        assert shop.refund() == first
    context = shop.ledger.get(shop.key).context
    assert repr(context) == repr({"agent": "a", "id": str(UUID(int=1)), **exact})
    assert shop.sent == 1


def test_each_claim_has_its_own(shop):
    with kubeffect.context(attempt="first"), pytest.raises(NotExecuted):
        shop.refund(before=raises(NotExecuted()))
    shop.refund()
    assert shop.ledger.get(shop.key).context == {}


def test_tasks_do_not_see_each_others(ledger):
    keys = [new_key() for _ in range(3)]

    async def call(key):
        with kubeffect.context(key=key):
            await asyncio.sleep(0)
            await ledger.acall("shop.sleep", asyncio.sleep, key=key, args=(0,))

    async def all_at_once():
        await asyncio.gather(*map(call, keys))

    asyncio.run(all_at_once())
    assert [ledger.get(key).context["key"] for key in keys] == keys


def test_it_is_no_decorator_since_a_coroutine_would_run_without_it():
    with pytest.raises(TypeError, match="not callable"):
        kubeffect.context(agent="a")(asyncio.sleep)


def test_rules_see_it(shop):
    shop.action = new_key()
    rules = [{"when": "has(context.agent) && context.agent == 'refunds'", "decision": "Allow"}]
    shop.space.policy(shop.action, actions=[shop.action], rules=rules)
    for values in {}, {"agent": "other"}:
        with kubeffect.context(**values), pytest.raises(PolicyDenied, match="No rule"):
            shop.refund()
    with kubeffect.context(agent="refunds", price=Decimal("1.10"), order=2**70, self=None):
        shop.refund()
    assert shop.sent == 1


def test_the_limit_is_in_bytes_and_the_most_that_fits_is_stored(shop):
    room = 2048 - len('{"note":""}')
    with pytest.raises(InvalidCall, match="2,049 bytes"), kubeffect.context(note="é" * 1019):
        shop.refund()
    with kubeffect.context(note="x" * room):
        shop.refund()
    assert (shop.sent, len(shop.ledger.get(shop.key).context["note"])) == (1, room)


@pytest.mark.parametrize("value", [object(), float("nan"), "\ud83d", SecretStr("hunter2")])
def test_what_is_not_data_is_refused_and_not_quoted(value):
    with pytest.raises(InvalidCall, match="context") as refused, kubeffect.context(value=value):
        pytest.fail("The block ran.")
    assert "hunter2" not in str(refused.value)
