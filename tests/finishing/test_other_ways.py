"""Pushed evidence and ready work in a run, an async call, seeded work and a backup."""

import asyncio
from datetime import UTC, datetime

import pytest

from kubeffect.api.effect import Effect
from kubeffect.api.policy import Approvals
from kubeffect.core import restores
from kubeffect.core.effects import kept
from kubeffect.core.policy import ready
from kubeffect.testing.manifests import BUILT_IN
from tests.finishing.shop import lose_reply

COMMITTED = ("COMMITTED", None)


@pytest.mark.parametrize("is_early", [False, True])
def test_a_run_goes_on_from_a_step_that_a_push_has_settled(memory_shop, is_early):
    def push():
        shop.push("present", result="re_1")

    shop = memory_shop
    shop.ledger.policy("refund", actions=["refund"], verification={"verifier": BUILT_IN})
    with pytest.raises(TimeoutError), shop.ledger.run("order", profile="Standard"):
        shop.call(after=lambda: (is_early and push(), lose_reply()))
    if not is_early:
        push()

    assert shop.ready.state == "COMMITTED"
    with shop.ledger.run("order", profile="Standard") as run:
        assert shop.call() == "re_1"
    assert (run.outcome.transaction_outcome, shop.sent) == ("VERIFIED", 1)


def test_a_kept_present_settles_an_async_call_that_is_cancelled(memory_shop):
    shop = memory_shop

    @shop.ledger.protect("refund", key="{payment}")
    async def refund(payment: str, amount: int = 5) -> str:
        shop.provider.send(payment)
        shop.push("present", result="re_1")
        asyncio.current_task().cancel()
        await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(refund(shop.key))
    assert (asyncio.run(refund(shop.key)), shop.sent) == ("re_1", 1)


def test_seeded_work_takes_a_result_for_any_arguments_and_an_absence_disputes_it(memory_shop):
    shop = memory_shop
    shop.ledger.seed("refund", shop.key)

    assert shop.push("present", result="re_1", arguments={"amount": 5}) == COMMITTED
    assert (shop.call(5), shop.call(6), shop.sent, shop.ready) == ("re_1", "re_1", 0, None)
    assert shop.push("absent") == ("COMMITTED", "Conflict")


def test_a_backup_of_a_running_attempt_keeps_its_present_and_its_silence(memory_shop):
    def restored(resource):
        return restores.restore(Effect.model_validate(resource), None, "restorer", now)[1]

    shop, saved = memory_shop, []
    shop.action = "mail"
    shop.call(
        before=lambda: saved.append(shop.resource),
        after=lambda: (shop.push("present", result="re_1"), saved.append(shop.resource)),
    )
    now = datetime.now(UTC)
    unheard_of, sighted = map(restored, saved)

    assert ready.readiness(unheard_of, Approvals(), now).reason == "GivenUp"
    settled = kept.settle(sighted, now)
    assert ready.readiness(settled, Approvals(), now).reason == "Committed"
    assert settled.status.result == '"re_1"'
