"""Dask, Ray and process pools send a protected function to another process."""

import pickle
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from typing import TypedDict

import cloudpickle
import pytest
import yaml

import kubeffect
from kubeffect.testing import MemoryLedger
from tests.library.shop import new_key

WORKER = """
import pickle, sys
refund, keys = pickle.load(sys.stdin.buffer)
print(*(repr(refund(key)["amount"]) for key in keys))
"""


def test_a_used_function_travels_with_its_ledgers_settings_and_no_credential(shared, provider):
    class Paid(TypedDict):
        amount: Decimal

    kubeconfig, url = Path(shared.kubeconfig("executor")), provider.url
    ledger = kubeffect.Ledger(namespace=shared.name, kubeconfig=kubeconfig, timeout=60)
    paid, unpaid = new_key(), new_key()

    @ledger.protect("shop.refund", key="{payment}")
    def refund(payment: str) -> Paid:
        import httpx

        httpx.post(f"{url}/refunds", json={"payment": payment}).raise_for_status()
        return {"amount": Decimal(5)}

    refund(paid)
    data = cloudpickle.dumps((refund, [paid, unpaid]))
    done = subprocess.run([sys.executable, "-c", WORKER], input=data, capture_output=True)

    assert done.stdout.split() == [b"Decimal('5')"] * 2, done.stderr.decode()
    assert (provider.count(paid), provider.count(unpaid)) == (1, 1)
    assert ledger.get(unpaid).state == "COMMITTED"
    assert yaml.safe_load(kubeconfig.read_text())["users"][0]["user"]["token"].encode() not in data


def test_copies_keep_the_namespace_that_the_environment_chose_and_connect_once(monkeypatch):
    monkeypatch.setenv("KUBEFFECT_NAMESPACE", "shop")
    data = pickle.dumps(kubeffect.Ledger(context="eu", timeout=3))
    monkeypatch.setenv("KUBEFFECT_NAMESPACE", "workers")

    first, second = (pickle.loads(data)._context for _ in range(2))

    assert (first.namespace, first.target.context, first.timeout) == ("shop", "eu", 3)
    assert first is second


def test_a_memory_ledger_says_why_it_cannot_travel():
    send = MemoryLedger().protect("shop.mail", key="{to}")(lambda to: None)

    with pytest.raises(TypeError, match="its records are in this process"):
        cloudpickle.dumps(send)
