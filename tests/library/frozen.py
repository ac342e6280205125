"""Programs under freezegun. Each has its own process, since it rewrites every loaded module."""

import asyncio
import dataclasses
import datetime
import sys
import time

import pytest
from freezegun import freeze_time

import kubeffect


@dataclasses.dataclass
class Sent:
    at: datetime.datetime


def send() -> Sent:
    return Sent(datetime.datetime.now(datetime.UTC))


async def asend() -> Sent:
    return send()


def in_memory():
    with freeze_time("2024-01-01") as clock:
        from kubeffect.testing import MemoryLedger, WorkerKilled

        ledger = MemoryLedger()
        first = ledger.call("shop.mail", send, key="sent")
        ledger.kill_worker("k")
        with pytest.raises(WorkerKilled):
            ledger.call("shop.mail", send, key="k")
        for wait in (
            lambda: ledger.call("shop.mail", send, key="k", wait=0.05),
            lambda: asyncio.run(ledger.acall("shop.mail", asend, key="k", wait=0.05)),
            lambda: ledger.wait("k", 0.05),
        ):
            with pytest.raises(kubeffect.EffectInProgress):
                wait()
        clock.tick(3600)
        assert ledger.get("k").state == "AMBIGUOUS"
    assert ledger.call("shop.mail", send, key="sent") == first


def renews(key):
    ledger = kubeffect.Ledger()

    def outlast_a_renewal(key):
        def lease_end():
            record = ledger.get(key)
            return record.state == "EXECUTING" and record.resource["status"]["leaseExpiresAt"]

        first = lease_end()
        clock.tick(3600)
        while lease_end() in (first, False):
            time.sleep(0.1)

    for moment in ("2026-01-01", "2101-01-01"):
        with freeze_time(moment) as clock:
            ledger.call("brief.mail", outlast_a_renewal, key=key + moment, args=[key + moment])


def through_an_outage(key):
    """Its reports are lost until it has met the outage of the key `unreachable`."""
    ledger = kubeffect.Ledger()
    with freeze_time("2026-01-01"):
        ledger.call("shop.mail", send, key=f"{key}-warm")
        ledger._context.timeout = 1
        ledger.call("shop.mail", send, key=key)
        with pytest.raises(kubeffect.LedgerUnavailable):
            ledger.call("shop.mail", send, key="unreachable")
        ledger._context.timeout = 30
        assert ledger.wait(key).state == "COMMITTED"
        with pytest.raises(kubeffect.OperatorTimeout):
            ledger.reconcile(key, timeout=0.1)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
