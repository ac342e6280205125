"""A worker of an earlier release, under today's CRDs, admission policy, roles and operator."""

import json
import secrets
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubeffect.cli import main
from kubeffect.core.effects.callers import Caller
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.keys import effect_name
from kubeffect.core.effects.reports import Report
from kubeffect.engine.claim import claim
from kubeffect.engine.intent import Intent
from tests.docs.pages import ROOT
from tests.support import released
from tests.support.provider import Provider
from tests.support.waiting import eventually

HOOK_WINDOW = timedelta(seconds=1)
RULES = [{"when": "args.amount > 100", "decision": "RequireApproval"}, {"decision": "Allow"}]


class Worker:
    """A process with the library in `sdk`, which is started again after it dies."""

    def __init__(self, space, provider, sdk):
        self._url, self._sdk, self._process = provider.url, sdk, None
        self._environment = space.environment() | {"PYTHONPATH": str(sdk)}

    def __call__(self, key, **options):
        """The result, the name of the error, or `None` if it died."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("worker.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=self._environment,
                text=True,
            )
            assert Path(json.loads(self._process.stdout.readline())).is_relative_to(self._sdk)
        print(json.dumps({"url": self._url, "key": key, **options}), file=self._process.stdin)
        self._process.stdin.flush()
        line = self._process.stdout.readline()
        return json.loads(line) if line else self.close()

    def close(self):
        if self._process:
            self._process.communicate()
        self._process = None


@pytest.fixture(scope="module")
def provider():
    with closing(Provider()) as provider:
        yield provider


@pytest.fixture(scope="module")
def shop(served, provider):
    """Its workers may also record a hook's answers."""
    served.kubeconfig("executor")
    served.grant("executor", "settler")
    served.verifier(provider, absenceIsFinalAfter="1s")
    spec = {"record": ["payment", "amount"], "verification": {"verifier": "refunds"}}
    served.policy(rules=RULES, **spec)
    served.policy("brief", actions=["brief"], lease="1s", **spec)
    return served


@pytest.fixture(scope="module")
def old_sdk(tmp_path_factory):
    return released.extract(tmp_path_factory.mktemp("old"), "sdk") / "sdk"


@pytest.fixture(scope="module")
def old(shop, provider, old_sdk):
    with closing(Worker(shop, provider, old_sdk)) as worker:
        yield worker


@pytest.fixture(scope="module")
def new(shop, provider):
    with closing(Worker(shop, provider, ROOT / "sdk")) as worker:
        yield worker


@pytest.fixture(params=["old, old", "old, new", "new, old"])
def pair(request):
    return [request.getfixturevalue(name) for name in request.param.split(", ")]


@pytest.fixture
def key():
    return secrets.token_hex(4)


def decide(shop, verb, key):
    where = ("--kubeconfig", str(shop.kubeconfig("approver")), "-n", shop.name)
    done = CliRunner().invoke(main, [verb, key, "--attempt=1", "--reason=looked", *where])
    assert done.exit_code == 0, done.output


def test_a_commit_replays_and_other_arguments_are_refused(pair, provider, key):
    first, second = pair

    result = first(key)

    assert result["payment"] == key
    assert (second(key), second(key, amount=6)) == (result, "ArgumentsMismatch")
    assert provider.count(key) == 1


@pytest.mark.parametrize("amount", [5, 6])
def test_a_failure_is_retried_once(pair, provider, key, amount):
    first, second = pair
    assert first(key, how="refuse") == "NotExecuted"

    result = second(key, amount=amount)

    assert (result["amount"], first(key, amount=amount)) == (amount, result)
    assert provider.count(key) == 1


def test_an_approved_request_runs_once(pair, shop, provider, key):
    first, second = pair
    assert first(key, amount=500) == second(key, amount=500) == "ApprovalRequired"

    decide(shop, "approve", key)

    assert second(key, amount=500)["amount"] == first(key, amount=500)["amount"] == 500
    assert provider.count(key) == 1


def test_an_old_worker_does_not_run_a_seeded_key(old, shop, provider, key):
    assert old(f"{key}-failed", how="refuse") == "NotExecuted"

    rows = f"action,key,result\nrefund,{key},re_1\nrefund,{key}-failed,re_2\n"
    shop.kubeffect("seed", "-f", "-", role="restorer", stdin=rows)

    assert old(key) == "ArgumentsMismatch"
    assert old(f"{key}-failed") in ("AmbiguousEffect", "ArgumentsMismatch")
    assert provider.count(key) == provider.count(f"{key}-failed") == 0


def test_a_run_is_resumed_without_a_second_payment(pair, shop, provider, key):
    first, second = pair
    assert first(key, run=key, how="raise") == "TimeoutError"
    assert second(key, run=key) == "RunRefused"

    shop.resolve(key, "COMMITTED", result='{"id":"by-hand"}')

    assert second(key, run=key) == {"id": "by-hand"}
    assert (first(key, run=key), provider.count(key)) == ("RunRefused", 1)


def test_its_hook_frees_an_attempt_that_reported(old, provider, key):
    old(key, how="raise unsent")

    eventually(lambda: old(key, finds=False) != "AmbiguousEffect")

    assert provider.count(key) == 1


def test_it_keeps_the_fields_that_it_does_not_know(old, new, shop, provider, key):
    new(key, action="brief", how="die")
    eventually(lambda: new(key, action="brief") == "AmbiguousEffect")
    before = shop.effect(key)

    assert old(key, action="brief", finds=True) == {"id": "found"}

    after = shop.effect(key)
    assert after["status"]["workerGone"] == before["status"]["workerGone"]
    assert after["spec"]["attempt"] == before["spec"]["attempt"]
    assert {"worker", "fullArguments"} <= after["spec"]["attempt"].keys()
    assert (after["status"]["state"], provider.count(key)) == ("COMMITTED", 1)


@pytest.mark.parametrize("ending", [Reason.RAISED, Reason.NOT_EXECUTED])
def test_a_proxys_caller_stays_on_its_own_attempt_alone(old, shop, key, ending):
    old(key, how="refuse")
    identity = Identity(shop.effect(key)["spec"]["attempt"]["argumentsDigest"])
    caller, arguments = Caller(b"alice", "salt"), {"payment": key, "amount": 5}
    ledger = shop.ledger()._context
    intent = Intent("refund", key, effect_name(key), identity, arguments, {}, caller=caller)
    claim(ledger, intent, ledger.deadline()).finish(Report(ending))

    old(key, finds=True)

    after = shop.effect(key)
    attempt = after["spec"]["attempt"]
    assert after["status"]["state"] == "COMMITTED"
    assert (attempt["number"], attempt.get("caller")) == (
        (2, caller.hashed) if ending is Reason.RAISED else (3, None)
    )


def test_only_a_person_frees_its_attempt_that_never_reported(old, new, shop, provider, key):
    old(key, action="brief", how="die unsent")
    lapsed = datetime.fromisoformat(shop.status(key)["leaseExpiresAt"])
    eventually(lambda: shop.admin.clock.now() > lapsed + 2 * HOOK_WINDOW)

    for worker in (old, new):
        assert worker(key, action="brief", finds=False) == "AmbiguousEffect"
    assert shop.reconcile(key)["reason"] == "AbsentSoFar"
    assert provider.count(key) == 0

    shop.resolve(key, "FAILED")
    assert old(key, action="brief")["payment"] == key
    assert provider.count(key) == 1


def test_after_a_denial_it_cannot_run_unapproved(old, shop, provider, key):
    old(key, amount=500)
    decide(shop, "deny", key)
    eventually(lambda: shop.status(key)["state"] == "FAILED")

    assert old(key, amount=5) == "LedgerUnavailable"
    assert provider.count(key) == 0


def test_it_cannot_claim_while_a_persons_committed_waits(space, provider, old_sdk, key):
    space.policy()
    with closing(Worker(space, provider, old_sdk)) as old:
        old(key, how="refuse")
        space.propose(key, "COMMITTED")

        assert old(key) == "LedgerUnavailable"
    assert (space.effect(key)["spec"]["attempt"]["number"], provider.count(key)) == (1, 0)


def test_it_cannot_repeat_what_was_refused_for_good(old, new, provider, key):
    new(key, how="refuse for good")

    assert (old(key), provider.count(key)) == ("LedgerUnavailable", 0)
    assert old(key, amount=6)["amount"] == 6


def test_it_keeps_an_adopted_idempotency_key(old, new, shop, key):
    new(key, how="refuse", idempotency_key=f"refund-{key}", context={"order": 1})

    old(key)

    attempt = shop.effect(key)["spec"]["attempt"]
    assert (attempt["idempotencyKey"], "context" in attempt) == (f"refund-{key}", False)


def test_it_denies_under_observe_and_cannot_free_what_was_counted(old, new, shop, provider, key):
    spec = {"actions": [key], "record": ["payment", "amount"]}
    shop.policy(f"p-{key}", mode="Observe", **spec)
    assert old(key, action=key) == "PolicyDenied"
    new(key, action=key, how="raise unsent")
    new(key, action=key)
    counted = shop.status(key)["observed"]
    shop.policy(f"p-{key}", **spec)
    reported = datetime.fromisoformat(shop.status(key)["history"][-1]["at"])
    eventually(lambda: shop.admin.clock.now() > reported + 2 * HOOK_WINDOW)

    assert old(key, action=key, finds=False) == "AmbiguousEffect"
    assert (shop.status(key)["observed"], provider.count(key)) == (counted, 1)


def test_it_cannot_fail_an_attempt_whose_record_a_webhook_has_shown(old, shop, provider, key):
    provider.answers_writes.clear()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(old, key, action="brief", how="send and refuse")
        eventually(lambda: provider.count(key))
        shop.ledger().record_evidence(key, observed="present", source="webhook", result="re_1")
        provider.answers_writes.set()
        assert call.result() == "NotExecuted"

    eventually(lambda: old(key, action="brief") == "re_1")
    assert provider.count(key) == 1


def test_its_attempts_keep_ready_work_and_their_keys_are_found(old, shop, provider, key):
    def ready():
        return key in [record.key for record in ledger.ready()]

    ledger = shop.ledger()
    old(key, how="raise unsent")
    said = {"idempotency_key": ledger.get(key).idempotency_key, "source": "webhook"}
    ledger.record_evidence(**said, observed="absent", finality_ref="declined")
    old(key, how="refuse")
    assert ready()

    shop.resolve(key, "FAILED", attempt=2, newIdempotencyKey=True)
    old(key)
    assert (ready(), provider.count(key)) == (False, 1)
    assert ledger.record_evidence(**said, observed="present").attention == "Conflict"


def test_it_denies_under_on_doubt(old, shop, provider, key):
    shop.policy(f"p-{key}", actions=[key], onDoubt="Silent")
    eventually(lambda: old(f"{key}-probe", action=key, how="refuse") == "PolicyDenied")
    assert (old(key, action=key), provider.count(key)) == ("PolicyDenied", 0)


def test_it_denies_only_under_the_policy_that_has_links(old, shop, provider, key):
    links = [{"title": "Dashboard", "url": "https://pay.example.com/{key}"}]
    shop.policy(f"p-{key}", actions=[key], links=links)
    eventually(lambda: old(f"{key}-probe", action=key, how="refuse") == "PolicyDenied")

    assert (old(key, action=key), provider.count(key)) == ("PolicyDenied", 0)
    assert (old(key)["payment"], provider.count(key)) == (key, 1)
