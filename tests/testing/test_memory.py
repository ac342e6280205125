"""What only the in-memory ledger does, and the page that describes it."""

import asyncio
import json
import os
import subprocess
import sys

import pytest

import kubeffect
from kubeffect.testing import MemoryLedger, WorkerKilled
from tests.docs.pages import ROOT, blocks, read

PAGE = read("docs/guides/testing.md")
PRINTS_MODULES = """
import sys
def pytest_unconfigure():
    print("modules:", *sys.modules)
"""


@pytest.fixture
def ledger():
    return MemoryLedger()


def users_pytest(directory):
    """Its output, and the modules that it had loaded at the end."""
    (directory / "conftest.py").write_text(PRINTS_MODULES)
    environment = os.environ | {"KUBECONFIG": str(directory / "none")}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:langsmith_plugin"]
    done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    output, _, modules = done.stdout.partition("modules:")
    assert done.returncode == 0, output + done.stderr
    return output, set(modules.split())


def test_the_pages_examples_pass_with_no_kubeconfig_and_no_kubernetes_client(tmp_path):
    application, *tests = blocks(PAGE, "python")
    (tmp_path / "shop.py").write_text(application)
    (tmp_path / "test_shop.py").write_text("\n".join(tests))
    (tmp_path / "policy.yaml").write_text(blocks(PAGE, "yaml")[0])

    output, modules = users_pytest(tmp_path)

    assert f"{PAGE.count('def test_')} passed" in output
    assert not modules & {"kubernetes", "kopf", "kubeffect_operator"}


def test_a_project_that_does_not_use_the_fixture_loads_none_of_the_library(tmp_path):
    (tmp_path / "test_other.py").write_text("def test_other(): pass")

    _, modules = users_pytest(tmp_path)

    ours = {name for name in modules if name.startswith("kubeffect")}
    assert ours == {"kubeffect", "kubeffect.errors", "kubeffect.pytest_plugin"}


def test_the_page_names_every_method():
    added = [name for name in vars(MemoryLedger) if not name.startswith("_")]
    assert [name for name in added if f"`{name}(" not in PAGE] == []


def test_a_seed_is_checked_as_a_row_is_and_never_frees_a_key():
    ledger = MemoryLedger()
    ledger.policy(actions=["shop.*"])
    ledger.lose_reply("doubt")
    with pytest.raises(TimeoutError):
        ledger.call("shop.pay", lambda: None, key="doubt")

    assert ledger.seed("shop.pay", "doubt").attention == "Conflict"
    with pytest.raises(ValueError, match="belongs to the action shop"):
        ledger.seed("shop.mail", "doubt")
    with pytest.raises(ValueError, match="No EffectPolicy allows"):
        ledger.seed("other", "new")
    assert ledger.get("new") is None


def test_a_worker_that_succeeds_after_it_was_resolved_as_failed_makes_a_conflict(ledger):
    def slow():
        ledger.lapse_lease("k")
        ledger.resolve("k", "FAILED")

    ledger.call("a", slow, key="k")

    assert ledger.get("k").attention == "Conflict"
    assert ledger.resolve("k", "COMMITTED").attention is None


def test_a_killed_async_worker_holds_its_lease_until_the_clock_passes_it(ledger):
    async def send():
        pass

    ledger.kill_worker("k")
    with pytest.raises(WorkerKilled):
        asyncio.run(ledger.acall("a", send, key="k"))

    ledger.advance(30)
    assert ledger.get("k").state == "EXECUTING"
    with pytest.raises(ValueError, match="live lease"):
        ledger.resolve("k", "FAILED")
    ledger.advance(30)
    assert ledger.get("k").state == "AMBIGUOUS"


def test_a_changed_policy_counts_at_once_and_approvals_expire(ledger):
    ledger.policy()
    ledger.call("a", lambda: 1, key="first")
    ledger.policy(rules=[{"decision": "RequireApproval"}])
    with pytest.raises(kubeffect.ApprovalRequired):
        ledger.call("a", lambda: 1, key="k")

    ledger.approve("k")
    ledger.advance(15 * 60)

    with pytest.raises(kubeffect.ApprovalRequired, match="has expired"):
        ledger.call("a", lambda: 1, key="k")


def test_a_step_that_the_test_gave_no_verdict_stops_its_run(ledger):
    with pytest.raises(kubeffect.RunStopped), ledger.run("r") as run:
        ledger.call("a", lambda: 1, key="k")

    assert run.outcome.transaction_outcome == "RECONCILIATION_REQUIRED"


def test_a_policy_file_works_as_it_was_saved_on_windows(ledger, tmp_path):
    text = "kind: Secret\n---\n---\n" + read("examples/recipes/policy.yaml")
    (tmp_path / "p.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")

    ledger.apply(tmp_path / "p.yaml")

    assert ledger.call("payments.refund", lambda: 1, key="k") == 1
    with pytest.raises(kubeffect.PolicyDenied):
        ledger.call("other", lambda: 1, key="other")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda ledger: ledger.policy(max_attempts=1), "Did you mean maxAttempts"),
        (lambda ledger: ledger.policy("Café"), "metadata.name: must be words"),
        (lambda ledger: ledger.apply(ROOT / "missing.yaml"), "cannot be read"),
        (lambda ledger: ledger.apply(ROOT / "crds/roles.yaml"), "holds no EffectPolicy"),
        (lambda ledger: ledger.resolve("typo", "FAILED"), "Keys in use: 'k'"),
        (lambda ledger: ledger.resolve("k", "FAILED"), "already COMMITTED"),
        (lambda ledger: ledger.resolve("k", "FAILED", result=1), "only with COMMITTED"),
        (lambda ledger: ledger.resolve("k", "committed"), "Use COMMITTED"),
        (lambda ledger: ledger.approve("k"), "awaits no approval"),
        (lambda ledger: ledger.lapse_lease("k"), "has no lease"),
        (lambda ledger: ledger.verifier_finds("there"), "Use one of present"),
        (lambda ledger: ledger.policy() or ledger.reconcile("k"), "names no verifier"),
        (lambda ledger: ledger.advance(-1), "not a time"),
    ],
)
def test_a_mistake_in_a_test_is_named_and_changes_no_record(ledger, mistake, message):
    ledger.call("a", lambda: 1, key="k")
    before = ledger.get("k")

    with pytest.raises(ValueError, match=message):
        mistake(ledger)

    assert ledger.get("k") == before


@pytest.mark.parametrize(("complete", "state"), [("!body.more", "FAILED"), (None, "AMBIGUOUS")])
def test_an_http_verifier_shows_absence_only_with_complete(ledger, tmp_path, complete, state):
    http = {"url": "https://pay.test/r", "records": "body.data", "match": "true"}
    http |= {"complete": complete} if complete else {}
    specs = {
        "EffectVerifier": {"strength": "PersistedState", "absenceIsFinalAfter": "1m", "http": http},
        "EffectPolicy": {"actions": ["pay"], "verification": {"verifier": "pay"}},
    }
    for kind, spec in specs.items():
        head = {"apiVersion": "kubeffect.io/v1alpha1", "kind": kind, "metadata": {"name": "pay"}}
        (tmp_path / "m.yaml").write_text(json.dumps(head | {"spec": spec}))
        ledger.apply(tmp_path / "m.yaml")
    with pytest.raises(ZeroDivisionError):
        ledger.call("pay", lambda: 1 / 0, key="k")
    ledger.verifier_finds("absent")
    ledger.advance(120)

    assert ledger.reconcile("k").state == state
