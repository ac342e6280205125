"""Each test runs on the in-memory ledger and on a real cluster with its operator."""

import asyncio
import json
import secrets
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import pytest
import yaml

import kubeffect
from kubeffect.testing import MemoryLedger, WorkerKilled
from tests.support.waiting import eventually

POLICIES = {
    "refunds": {
        "actions": ["refund"],
        "record": ["payment", "amount"],
        "maxAttempts": 2,
        "rules": [
            {"when": "args.amount > 1000", "decision": "Deny"},
            {"when": "args.amount > 100", "decision": "RequireApproval"},
            {"decision": "Allow"},
        ],
        "verification": {"verifier": "refunds"},
    },
    "brief": {"actions": ["brief"], "lease": "2s"},
}
DIES_IN_MID_CALL = """
import os, sys, kubeffect
def send(payment, amount):
    os._exit(0)
kubeffect.Ledger().call("brief", send, key=sys.argv[1], args=sys.argv[2:] + [5])
"""


class World:
    def __init__(self, ledger, provider):
        self.ledger, self.provider = ledger, provider
        self.payment = secrets.token_hex(4)
        self.key = f"refund:{self.payment},=\\"

    def send(self, payment, amount):
        return self.provider.send(payment, amount=amount)

    def call(self, amount=5, action="refund", function=None, **options):
        args = (self.payment, amount)
        return self.ledger.call(action, function or self.send, key=self.key, args=args, **options)

    def refusal(self, *args, **options):
        with pytest.raises(kubeffect.EffectError) as refused:
            self.call(*args, **options)
        return type(refused.value).__name__, refused.value.reason

    def doubt(self):
        self.lose_reply()
        with pytest.raises(OSError):  # noqa: PT011
            self.call()

    @property
    def sent(self):
        return self.provider.count(self.payment)

    @property
    def history(self):
        entries = self.ledger.get(self.key).resource["status"]["history"]
        return " ".join(entry["reason"] for entry in entries)


class InMemory(World):
    def lose_reply(self):
        self.ledger.lose_reply(self.key)

    def die_and_lapse(self):
        self.ledger.kill_worker(self.key)
        with pytest.raises(WorkerKilled):
            self.call(action="brief", function=lambda payment, amount: None)
        self.ledger.lapse_lease(self.key)

    def resolve(self, outcome, **result):
        with suppress(ValueError):
            self.ledger.resolve(self.key, outcome, **result)

    def decide(self, verb):
        getattr(self.ledger, verb)(self.key)

    def provider_shows(self, observed, final=False):
        found = {"id": "re_1", "payment": self.payment, "amount": 5}
        self.ledger.verifier_finds(observed, key=self.key, result=found, final=final)

    def reconcile(self):
        self.ledger.reconcile(self.key)


class OnCluster(World):
    def __init__(self, space, provider):
        super().__init__(space.ledger(), provider)
        self.space = space

    def lose_reply(self):
        self.provider.lose_replies.add(self.payment)

    def die_and_lapse(self):
        command = [sys.executable, "-c", DIES_IN_MID_CALL, self.key, self.payment]
        subprocess.run(command, env=self.space.environment(), check=True)
        eventually(lambda: self.space.status(self.key).get("attention"))

    def resolve(self, outcome, **result):
        self.provider.lose_replies.clear()
        self.space.resolve(self.key, outcome, **{k: json.dumps(v) for k, v in result.items()})

    def decide(self, verb):
        now = datetime.now(UTC).strftime("%FT%TZ")
        word = {self.space.user("approver"): {"attempt": 1, "decision": verb.title(), "at": now}}
        self.space.patch(self.key, {"spec": {"approvals": word}}, "approver")

    def provider_shows(self, observed, final=False):
        if observed == "absent":
            self.provider.hidden.add(self.payment)
        if final:
            self.provider.rejections[self.payment] = "rejected"

    def reconcile(self):
        self.space.reconcile(self.key)


@pytest.fixture(params=["memory", "cluster"])
def world(request, provider, tmp_path):
    if request.param == "cluster":
        space = request.getfixturevalue("served")
        space.verifier(provider)
        for name, spec in POLICIES.items():
            space.policy(name, **spec)
        return OnCluster(space, provider)
    ledger, file = MemoryLedger(), tmp_path / "verifier.yaml"
    verifier = {"apiVersion": "kubeffect.io/v1alpha1", "kind": "EffectVerifier"}
    http = {"url": provider.url, "records": "body.data", "match": "true"}
    spec = {"strength": "IndependentSystem", "http": http}
    verifier |= {"metadata": {"name": "refunds"}, "spec": spec}
    file.write_text(yaml.safe_dump(verifier))
    ledger.apply(file)
    for name, spec in POLICIES.items():
        ledger.policy(name, **spec)
    return InMemory(ledger, provider)


def test_a_commit_replays_in_sync_and_async_code_and_for_the_same_arguments_only(world):
    async def send(payment, amount):
        return world.send(payment, amount)

    first = asyncio.run(world.ledger.acall("refund", send, key=world.key, args=(world.payment, 5)))

    assert world.call() == first == world.ledger.get(world.key).result
    assert world.refusal(6) == ("ArgumentsMismatch", "Mismatch")
    assert (world.sent, world.history) == (1, "Claimed Returned")
    listed = {
        state: world.key in [each.key for each in world.ledger.list(action="refund", state=state)]
        for state in ("COMMITTED", "FAILED")
    }
    assert listed == {"COMMITTED": True, "FAILED": False}


def test_one_of_many_racing_callers_executes_on_a_new_key_and_on_a_failed_one(world):
    barrier, numbers = threading.Barrier(6), []

    def send(payment, amount):
        numbers.append(kubeffect.current().number)
        if numbers == [1]:
            raise kubeffect.NotExecuted("closed")
        return world.send(payment, amount)

    def race(_):
        barrier.wait()
        with suppress(kubeffect.NotExecuted):
            world.call(function=send, wait=60)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(race, range(6)))

    assert (numbers, world.sent) == ([1, 2], 1)


def test_policy_refuses_by_rule_by_absence_and_by_count(world):
    def decline(payment, amount):
        raise kubeffect.NotExecuted("closed")

    assert world.refusal(5000) == ("PolicyDenied", "DeniedByRule")
    assert world.refusal(action="other") == ("PolicyDenied", "NoPolicy")
    for _ in range(2):
        with pytest.raises(kubeffect.NotExecuted):
            world.call(function=decline)
    assert (world.refusal(), world.sent) == (("PolicyDenied", "AttemptsExhausted"), 0)


def test_a_lost_reply_blocks_the_key_until_a_person_says_that_it_happened(world):
    world.doubt()
    assert world.refusal() == ("AmbiguousEffect", "OutcomeUnknown")

    world.resolve("COMMITTED", result={"id": "seen"})
    world.resolve("FAILED")

    assert (world.call(), world.sent) == ({"id": "seen"}, 1)
    assert world.history == "Claimed Raised Resolved"


def test_a_dead_workers_key_runs_again_only_once_it_is_resolved_as_failed(world):
    world.die_and_lapse()
    record = world.ledger.get(world.key)
    assert (record.state, record.attention) == ("AMBIGUOUS", "LeaseExpired")
    assert world.refusal(action="brief") == ("AmbiguousEffect", "OutcomeUnknown")

    world.resolve("FAILED")
    world.call(action="brief")

    assert (world.sent, world.history) == (1, "Claimed LeaseLapsed Resolved Claimed Returned")


@pytest.mark.parametrize(("verb", "sent"), [("approve", 1), ("deny", 0)])
def test_a_request_runs_only_if_it_is_approved(world, verb, sent):
    assert world.refusal(500) == ("ApprovalRequired", "AwaitingApproval")

    world.decide(verb)
    with suppress(kubeffect.PolicyDenied):
        world.call(500)

    assert (world.sent, world.ledger.get(world.key).state) == (sent, ["FAILED", "COMMITTED"][sent])


@pytest.mark.parametrize(("final", "state"), [(False, "AMBIGUOUS"), (True, "FAILED")])
def test_absence_settles_a_doubt_only_when_it_is_final(world, final, state):
    world.doubt()
    world.provider_shows("absent", final)

    world.reconcile()

    assert world.ledger.get(world.key).state == state


def test_a_run_is_verified_when_its_step_is_found(world):
    world.provider_shows("present")

    with world.ledger.run(f"run:{world.payment}") as run:
        world.call()

    assert run.outcome.transaction_outcome == "VERIFIED"
    assert (world.sent, world.history) == (1, "Claimed Returned Present")


def test_a_step_replays_in_a_release_that_has_added_a_default(world):
    def next_release(payment, amount=5, currency="EUR"):
        return world.send(payment, amount)

    world.provider_shows("present")
    world.call()

    with world.ledger.run(f"run:{world.payment}") as run:
        world.call(function=next_release)

    assert (run.outcome.transaction_outcome, world.sent) == ("VERIFIED", 1)


def test_a_run_that_loses_a_reply_needs_reconciliation_and_does_not_start_again(world):
    with world.ledger.run(f"run:{world.payment}") as run:
        world.doubt()

    assert run.outcome.transaction_outcome == "RECONCILIATION_REQUIRED"
    with pytest.raises(kubeffect.RunRefused), world.ledger.run(run.key):
        world.call()
    assert world.sent == 1
