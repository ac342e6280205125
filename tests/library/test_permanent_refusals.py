"""`NotExecuted(permanent=True)`: those arguments are not tried again."""

import pickle

import pytest

from kubeffect import AmbiguousEffect, NotExecuted, PolicyDenied
from kubeffect.core.effects.history import LISTED_ATTEMPTS
from tests.library.shop import new_key, raises


def refuse(shop, amount=100, **options):
    with pytest.raises(NotExecuted):
        shop.refund(amount, before=raises(NotExecuted("stolen card", **options)))


@pytest.mark.parametrize("earlier", [0, LISTED_ATTEMPTS + 1])
def test_a_repeat_is_denied_whatever_was_tried_since_and_other_arguments_run(any_shop, earlier):
    shop = any_shop
    for _ in range(earlier):
        refuse(shop)
    refuse(shop, permanent=True)
    refuse(shop, 5)

    with pytest.raises(PolicyDenied, match="stolen card") as denied:
        shop.refund()
    assert (denied.value.reason, shop.sent) == ("PermanentlyRefused", 0)
    assert (denied.value.agent_outcome, denied.value.safe_to_retry) == ("did_not_run", False)
    assert denied.value.name in denied.value.command
    assert shop.refund(5) == shop.refund(5)
    assert shop.sent == 1


def test_an_inner_calls_refusal_is_no_word_on_the_outer_one(shop):
    def inner():
        shop.ledger.call("shop.inner", raises(NotExecuted(permanent=True)), key=new_key())

    with pytest.raises(NotExecuted):
        shop.refund(before=inner)
    with pytest.raises(AmbiguousEffect):
        shop.refund()
    assert not any("permanent" in entry for entry in shop.status["history"])


def test_it_survives_a_pickle_and_a_subclass_may_declare_it():
    class Declined(NotExecuted):
        permanent = True

    assert pickle.loads(pickle.dumps(NotExecuted("no", permanent=True))).permanent
    assert (Declined().permanent, NotExecuted().permanent) == (True, False)
