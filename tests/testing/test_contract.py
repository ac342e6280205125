"""Each test runs on the in-memory ledger and on a real cluster with its operator."""

import asyncio
import secrets
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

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
    "private": {"actions": ["private"], "storeResult": False},
    "observed": {"actions": ["observed"], "mode": "Observe"},
    "brief": {"actions": ["brief"], "lease": "2s"},
}
DIES_IN_MID_CALL = """
import os, sys, kubeffect
def send(payment, amount):
    os._exit(0)
kubeffect.Ledger().call("brief", send, key=sys.argv[1], args=sys.argv[2:] + [5])
"""


class Shop:
    def __init__(self, provider, ledger, resolver, approver):
        self.provider, self.ledger = provider, ledger
        self.resolver, self.approver = resolver, approver
        self.payment = secrets.token_hex(4)
        self.key = f"refund:{self.payment},=\\"

    def send(self, payment, amount):
        return self.provider.send(payment, amount=amount)

    def call(self, amount=5, action="refund", function=None, **options):
        args = (self.payment, amount)
        return self.ledger.call(action, function or self.send, key=self.key, args=args, **options)

    def refusal(self, *args, **options):
        with pytest.raises(kubeffect.EffectError) as raised:
            self.call(*args, **options)
        return type(raised.value).__name__, raised.value.reason

    def doubt(self, **options):
        self.lose_reply()
        with pytest.raises(OSError):  # noqa: PT011
            self.call(**options)
        self.provider.lose_replies.clear()

    def resolve(self, outcome, record=None, **options):
        return self.resolver.resolve(record or self.key, outcome, reason="looked", **options)

    @property
    def record(self):
        return self.ledger.get(self.key)

    @property
    def sent(self):
        return self.provider.count(self.payment)

    @property
    def history(self):
        entries = self.ledger.get(self.key).resource["status"]["history"]
        return " ".join(entry["reason"] for entry in entries)


class InMemory(Shop):
    def lose_reply(self):
        self.ledger.lose_reply(self.key)

    def die_and_lapse(self):
        self.ledger.kill_worker(self.key)
        with pytest.raises(WorkerKilled):
            self.call(action="brief", function=lambda payment, amount: None)
        self.ledger.lapse_lease(self.key)

    def provider_shows(self, observed, final=False):
        found = {"id": "re_1", "payment": self.payment, "amount": 5}
        self.ledger.verifier_finds(observed, key=self.key, result=found, final=final)


class OnCluster(Shop):
    def __init__(self, space, provider):
        super().__init__(provider, *map(space.ledger, ("executor", "resolver", "approver")))
        self.space = space

    def lose_reply(self):
        self.provider.lose_replies.add(self.payment)

    def die_and_lapse(self):
        command = [sys.executable, "-c", DIES_IN_MID_CALL, self.key, self.payment]
        subprocess.run(command, env=self.space.environment(), check=True)
        eventually(lambda: self.space.status(self.key).get("attention"))

    def provider_shows(self, observed, final=False):
        if observed == "absent":
            self.provider.hidden.add(self.payment)
        if final:
            self.provider.rejections[self.payment] = "rejected"


@pytest.fixture(params=["memory", "cluster"])
def shop(request, provider, tmp_path):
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
    return InMemory(provider, ledger, ledger, ledger)


def refused(method, *args, **options):
    """Its reason. What was refused is no news about the call, so it is never safe to retry."""
    with pytest.raises((kubeffect.ChangeRefused, kubeffect.InvalidCall)) as raised:
        method(*args, **options)
    assert isinstance(raised.value, ValueError)
    assert raised.value.agent_outcome == "not_sure_if_saved"
    return raised.value.reason


def test_a_commit_replays_in_sync_and_async_code_and_for_the_same_arguments_only(shop):
    async def send(payment, amount):
        return shop.send(payment, amount)

    first = asyncio.run(shop.ledger.acall("refund", send, key=shop.key, args=(shop.payment, 5)))

    assert shop.call() == first == shop.ledger.get(shop.key).result
    assert shop.refusal(6) == ("ArgumentsMismatch", "Mismatch")
    assert (shop.sent, shop.history) == (1, "Claimed Returned")
    listed = {
        state: shop.key in [each.key for each in shop.ledger.list(action="refund", state=state)]
        for state in ("COMMITTED", "FAILED")
    }
    assert listed == {"COMMITTED": True, "FAILED": False}


def test_one_of_many_racing_callers_executes_on_a_new_key_and_on_a_failed_one(shop):
    barrier, numbers = threading.Barrier(6), []

    def send(payment, amount):
        numbers.append(kubeffect.current().number)
        if numbers == [1]:
            raise kubeffect.NotExecuted("closed")
        return shop.send(payment, amount)

    def race(_):
        barrier.wait()
        with suppress(kubeffect.NotExecuted):
            shop.call(function=send, wait=60)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(race, range(6)))

    assert (numbers, shop.sent) == ([1, 2], 1)


def test_policy_refuses_by_rule_by_absence_and_by_count(shop):
    def decline(payment, amount):
        raise kubeffect.NotExecuted("closed")

    assert shop.refusal(5000) == ("PolicyDenied", "DeniedByRule")
    assert shop.refusal(action="other") == ("PolicyDenied", "NoPolicy")
    for _ in range(2):
        with pytest.raises(kubeffect.NotExecuted):
            shop.call(function=decline)
    assert (shop.refusal(), shop.sent) == (("PolicyDenied", "AttemptsExhausted"), 0)


def test_a_lost_reply_blocks_the_key_until_a_person_says_that_it_happened(shop):
    shop.doubt()
    assert shop.refusal() == ("AmbiguousEffect", "OutcomeUnknown")

    record = shop.resolve("COMMITTED", result={"id": "seen"})

    assert (record.state, record.result) == ("COMMITTED", {"id": "seen"})
    assert shop.resolve("COMMITTED", result={"id": "seen"}) == record
    assert refused(shop.resolve, "FAILED") == "Rejected"
    assert (shop.call(), shop.sent) == ({"id": "seen"}, 1)
    assert shop.history == "Claimed Raised Resolved"


def test_a_dead_workers_key_runs_again_only_once_it_is_resolved_as_failed(shop):
    shop.die_and_lapse()
    record = shop.ledger.get(shop.key)
    assert (record.state, record.attention) == ("AMBIGUOUS", "LeaseExpired")
    assert shop.refusal(action="brief") == ("AmbiguousEffect", "OutcomeUnknown")

    shop.resolve("FAILED")
    shop.call(action="brief")

    assert (shop.sent, shop.history) == (1, "Claimed LeaseLapsed Resolved Claimed Returned")


@pytest.mark.parametrize(("verb", "sent"), [("approve", 1), ("deny", 0)])
def test_a_request_runs_only_if_it_is_approved(shop, verb, sent):
    assert shop.refusal(500) == ("ApprovalRequired", "AwaitingApproval")

    getattr(shop.approver, verb)(shop.key, reason="checked")
    with suppress(kubeffect.PolicyDenied):
        shop.call(500)

    assert (shop.sent, shop.ledger.get(shop.key).state) == (sent, ["FAILED", "COMMITTED"][sent])


@pytest.mark.parametrize(("final", "state"), [(False, "AMBIGUOUS"), (True, "FAILED")])
def test_absence_settles_a_doubt_only_when_it_is_final(shop, final, state):
    shop.doubt()
    shop.provider_shows("absent", final)

    assert shop.resolver.reconcile(shop.key).state == state


def test_a_verifier_that_finds_the_call_lets_it_replay(shop):
    shop.doubt()
    shop.provider_shows("present")

    record = shop.resolver.reconcile(shop.record)

    assert (record.state, shop.call()["amount"], shop.sent) == ("COMMITTED", 5, 1)


def test_no_check_and_no_resolution_overrules_a_worker_that_is_running(shop):
    def send(payment, amount):
        assert refused(shop.resolver.reconcile, shop.key) == "LeaseLive"
        assert refused(shop.resolve, "FAILED") == "Rejected"
        return shop.send(payment, amount)

    shop.call(function=send)

    assert (shop.sent, shop.history) == (1, "Claimed Returned")


def test_a_result_is_added_and_corrected_in_the_history_and_a_repeat_writes_nothing(shop):
    def send(payment, amount) -> dict[str, int]:
        return shop.send(payment, amount)

    shop.doubt()
    shop.resolve("COMMITTED")
    assert shop.refusal(function=send) == ("AlreadyCommitted", "NoResult")
    shop.resolve("COMMITTED", result="re_1")
    assert shop.refusal(function=send) == ("AlreadyCommitted", "UnreadableResult")

    record = shop.resolve("COMMITTED", result={"id": 1, "amount": 5})

    assert shop.resolve("COMMITTED", result={"amount": 5, "id": 1}) == record
    assert shop.resolve("COMMITTED") == record
    assert (shop.call(function=send), shop.sent) == ({"id": 1, "amount": 5}, 1)
    assert shop.history == "Claimed Raised Resolved ResultCorrected ResultCorrected"
    results = [entry["result"] for entry in record.resource["status"]["history"][3:]]
    assert results == ['"re_1"', '{"id":1,"amount":5}']


def test_a_result_is_corrected_only_so_often(shop):
    shop.call()
    for number in range(8):
        shop.resolve("COMMITTED", result=number)

    assert refused(shop.resolve, "COMMITTED", result=8) == "Rejected"
    assert (shop.call(), shop.sent) == (7, 1)


def test_a_result_that_the_policy_drops_may_be_repeated_but_is_never_called_a_correction(
    shop, caplog
):
    shop.doubt(action="private")

    record = shop.resolve("COMMITTED", result="secret")

    assert "storeResult: false" in caplog.text
    assert shop.resolve("COMMITTED", result="secret") == record
    correct = shop.resolver.resolve
    assert refused(correct, shop.key, "COMMITTED", reason="a typo", result="other") == "Rejected"
    assert (shop.record, "secret" in str(record.resource)) == (record, False)

    shop.key += "bare"
    shop.doubt(action="private")
    shop.resolve("COMMITTED")
    assert refused(shop.resolve, "COMMITTED", result="secret") == "Rejected"


@pytest.mark.parametrize("is_failed", [False, True])
def test_a_permanent_refusal_stops_those_arguments_and_no_others(shop, is_failed):
    shop.doubt()
    if is_failed:
        shop.resolve("FAILED")

    record = shop.resolve("FAILED", permanent=True)

    assert shop.resolve("FAILED", permanent=True) == shop.resolve("FAILED") == record
    assert (shop.refusal(), shop.sent) == (("PolicyDenied", "PermanentlyRefused"), 1)
    assert (shop.call(6)["amount"], shop.sent) == (6, 2)


def test_a_failed_attempt_keeps_its_idempotency_key_until_a_person_asks_for_another(shop):
    keys = []

    def decline(payment, amount):
        keys.append(kubeffect.current().idempotency_key)
        raise kubeffect.NotExecuted("cached error")

    def attempt():
        with pytest.raises(kubeffect.NotExecuted):
            shop.call(action="private", function=decline, idempotency_key="ours")

    attempt()
    attempt()
    record = shop.resolve("FAILED", new_idempotency_key=True)
    assert shop.resolve("FAILED", new_idempotency_key=True) == record
    attempt()
    shop.resolve("FAILED", new_idempotency_key=True, permanent=True)

    assert keys[0] == keys[1] == "ours" != keys[2]
    assert shop.refusal(action="private") == ("PolicyDenied", "PermanentlyRefused")


def test_under_observe_a_repeat_runs_and_is_news_to_a_person_who_had_looked(shop, caplog):
    with kubeffect.context(agent="refunds"):
        shop.doubt(action="observed")
    looked_at = shop.record

    shop.call(action="observed")

    assert (shop.sent, shop.record.context) == (2, {"agent": "refunds"})
    assert refused(shop.resolve, "FAILED", looked_at) == "Changed"
    assert shop.resolve("FAILED", shop.record).state == "FAILED"
    assert "may happen twice" in caplog.text


def test_a_resolution_never_settles_an_attempt_that_its_author_did_not_see(shop):
    shop.doubt()
    first = shop.record
    shop.resolve("FAILED", first, new_idempotency_key=True)
    shop.doubt()

    assert refused(shop.resolve, "FAILED", first) == "Changed"
    assert refused(shop.resolve, "FAILED", attempt=1) == "Rejected"
    assert refused(shop.resolve, "FAILED", seen=2) == "Changed"

    assert (shop.refusal()[0], shop.sent) == ("AmbiguousEffect", 2)
    attempts = (each.resource["spec"]["attempt"] for each in (first, shop.record))
    assert len({attempt["idempotencyKey"] for attempt in attempts}) == 2


def test_a_commit_after_a_failure_blocks_the_key_until_someone_has_read_the_conflict(shop):
    shop.doubt()
    shop.resolve("FAILED")

    assert refused(shop.resolve, "COMMITTED") == "Rejected"
    assert shop.refusal() == ("AmbiguousEffect", "Conflict")
    assert refused(shop.resolve, "FAILED") == "ConflictNotSeen"
    assert refused(shop.resolve, "FAILED", shop.record) == "ConflictNotSeen"
    assert refused(shop.resolve, "FAILED", seen=3) == "Rejected"

    assert shop.resolve(kubeffect.State.COMMITTED, seen=4, result=None).attention is None
    assert (shop.call(), shop.sent) == (None, 1)


@pytest.mark.parametrize("verb", ["approve", "deny"])
def test_an_answer_never_reaches_arguments_that_its_author_did_not_see(shop, verb):
    answer = getattr(shop.approver, verb)
    shop.refusal(200)
    read = shop.record
    shop.refusal(900)

    assert refused(answer, read) == refused(answer, shop.key, attempt=read.attempt) == "Changed"
    assert (shop.refusal(900)[0], shop.sent) == ("ApprovalRequired", 0)

    shop.approver.approve(shop.record)

    assert (shop.call(900)["amount"], shop.sent) == (900, 1)
    assert refused(answer, shop.key) == "NotPending"


def test_a_mistake_leaves_a_doubt_alone_and_is_never_called_safe_to_retry(shop):
    shop.doubt()
    before, key, resolve = shop.record, shop.key, shop.resolver.resolve
    elsewhere = MemoryLedger()
    elsewhere.call("refund", lambda: None, key=key)

    reasons = [
        refused(resolve, "mistyped", "FAILED", reason="looked"),
        refused(shop.resolve, "FAILED", elsewhere.get(key)),
        refused(resolve, "", "FAILED", reason="looked"),
        refused(resolve, key, "FAILED", reason=" "),
        refused(shop.resolve, "EXECUTING"),
        refused(shop.resolve, "FAILED", result=1),
        refused(shop.resolve, "COMMITTED", result=object()),
        refused(shop.resolve, "COMMITTED", result=float("nan")),
        refused(shop.resolve, "COMMITTED", result="x" * 20_000),
        refused(shop.resolve, "COMMITTED", new_idempotency_key=True),
        refused(shop.resolve, "COMMITTED", permanent=True),
        refused(shop.resolve, "FAILED", permanent="no"),
        refused(shop.resolve, "FAILED", attempt=0),
        refused(shop.resolve, "FAILED", timeout=-1),
        refused(shop.approver.approve, key, reason="x" * 300),
    ]

    assert reasons == ["NotFound", "Changed", "InvalidKey", *["InvalidArgument"] * 12]
    assert shop.record == before


def test_a_run_is_verified_when_its_step_is_found(shop):
    shop.provider_shows("present")

    with shop.ledger.run(f"run:{shop.payment}") as run:
        shop.call()

    assert run.outcome.transaction_outcome == "VERIFIED"
    assert (shop.sent, shop.history) == (1, "Claimed Returned Present")


def test_a_step_replays_in_a_release_that_has_added_a_default(shop):
    def next_release(payment, amount=5, currency="EUR"):
        return shop.send(payment, amount)

    shop.provider_shows("present")
    shop.call()

    with shop.ledger.run(f"run:{shop.payment}") as run:
        shop.call(function=next_release)

    assert (run.outcome.transaction_outcome, shop.sent) == ("VERIFIED", 1)


def test_a_run_that_loses_a_reply_needs_reconciliation_and_does_not_start_again(shop):
    with shop.ledger.run(f"run:{shop.payment}") as run:
        shop.doubt()

    assert run.outcome.transaction_outcome == "RECONCILIATION_REQUIRED"
    with pytest.raises(kubeffect.RunRefused), shop.ledger.run(run.key):
        shop.call()
    assert shop.sent == 1
