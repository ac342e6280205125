"""Errors reach other processes whole. tests/recipes sends them through Celery itself."""

import copy
import json
import pickle
import sys
from contextlib import suppress

import pytest

import kubeffect
from kubeffect import EffectError, NotExecuted
from kubeffect.testing import MemoryLedger

KINDS = [
    kind
    for kind in vars(kubeffect.errors).values()
    if isinstance(kind, type) and issubclass(kind, EffectError)
]


def by_name_and_args(error):
    kind = getattr(sys.modules[type(error).__module__], type(error).__qualname__)
    return kind(*json.loads(json.dumps(error.args)))


def by_pickle(error):
    return pickle.loads(pickle.dumps(error))


each_way = pytest.mark.parametrize("carry", [by_name_and_args, by_pickle, copy.copy])


@each_way
@pytest.mark.parametrize("kind", KINDS)
def test_an_error_keeps_its_class_fields_and_outcome(kind, carry):
    fields = {"reason": "Why", "key": "é:1", "name": "e-1", "namespace": "shop", "command": "look"}
    for outcome in ("done", "needs_review", "not_sure_if_saved", "did_not_run"):
        error = kind("Something happened.", **fields)
        error.agent_outcome = outcome
        error.args = ("Something else happened.",)
        arrived = carry(carry(error))
        assert (type(arrived), str(arrived), repr(arrived)) == (kind, str(error), repr(error))
        assert {name: getattr(arrived, name) for name in fields} == fields
        assert (arrived.agent_outcome, arrived.safe_to_retry) == (outcome, outcome == "did_not_run")


@each_way
def test_a_not_executed_from_another_process_does_not_speak_for_the_call_that_awaited_it(carry):
    def refuse():
        raise NotExecuted("declined")

    def outer():
        raise arrived

    ledger = MemoryLedger()
    with pytest.raises(NotExecuted) as raised:
        ledger.call("shop.inner", refuse, key="inner")
    arrived = carry(raised.value)
    assert (type(arrived), str(arrived)) == (NotExecuted, "declined")
    with suppress(NotExecuted):
        ledger.call("shop.outer", outer, key="outer")
    assert ledger.get("outer").state == "AMBIGUOUS"


def test_an_errors_repr_names_its_effect():
    error = kubeffect.AmbiguousEffect("Unknown.", key="refund:7", name="refund-7", namespace="shop")
    assert repr(error) == (
        "AmbiguousEffect('Unknown.', key='refund:7', name='refund-7', namespace='shop')"
    )
