"""`list`, `show` and `wait` promise a retry, or ask for an approval, only where that is true."""

import json
from contextlib import closing, suppress

import pytest
from click.testing import CliRunner

import kubeffect
from kubeffect.cli import main
from tests.cli.test_reading import put
from tests.resources.by_hand import EffectWriter, entry
from tests.support.space import Space


def run(space, *arguments, role="viewer"):
    return CliRunner().invoke(main, arguments, env=space.environment(role), catch_exceptions=False)


def rows(space, *flags):
    header, *lines = (line.split() for line in run(space, "list", *flags).stdout.splitlines())
    return {cells[0]: dict(zip(header, cells, strict=True)) for cells in lines}


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    def call(action, key, error=None):
        def send():
            if error:
                raise error

        with suppress(kubeffect.ApprovalRequired, kubeffect.NotExecuted):
            ledger.call(action, send, key=key)

    with closing(Space(cluster, tmp_path_factory.mktemp("shown"))) as space:
        held = {"rules": [{"decision": "RequireApproval"}]}
        space.policy()
        space.policy("one", actions=["one"], **held)
        space.policy("two", actions=["two"], **held)
        space.policy("once", actions=["once"], maxAttempts=1)
        space.policy("mail", actions=["mail"], mode="Observe", paused=True)
        ledger, writer = space.ledger(), EffectWriter(space)
        with kubeffect.context(agent="bot"):
            for action, key in (("one", "asked"), ("one", "approved"), ("two", "half")):
                call(action, key)
        for key in ("approved", "half"):
            run(space, "approve", key, role="approver")
        space.policy("two", actions=["two"], approvals={"required": 2}, **held)
        call("pay", "declined", kubeffect.NotExecuted("no funds", permanent=True))
        call("once", "spent", kubeffect.NotExecuted())
        for _ in range(3):
            call("mail", "repeated")
        for _ in range(2):
            with suppress(TimeoutError):
                call("mail", "doubted", TimeoutError())
        put(writer, "refuted", "FAILED")
        looked = entry("Resolution", "FAILED", "ada")
        final = looked | {"permanent": True, "argumentsDigest": "sha256:0"}
        put(writer, "final", "FAILED", changes={"status.history.+": final})
        full = [entry("Caller", "EXECUTING", "worker"), *[looked] * 110]
        put(writer, "full", "FAILED", changes={"status.history": full})
        seeded = entry("Restore", "COMMITTED", "ada", reason="Seeded")
        changes = {"spec.attempt.argumentsDigest": "any", "status.history": [seeded]}
        put(writer, "seeded", "COMMITTED", changes=changes)
        yield space


def test_only_a_request_with_all_that_its_policy_now_needs_lists_as_approved(shop):
    assert {key: row["ATTENTION"] for key, row in rows(shop).items()} == {
        "asked": "AwaitingApproval",
        "approved": "Approved",
        "half": "AwaitingApproval",
        "doubted": "OutcomeUnknown",
    }
    groups = json.loads(run(shop, "list", "--summary", "--action", "one", "-o", "json").stdout)
    assert {group["reason"] for group in groups} == {"AwaitingApproval", "Approved"}


def test_a_key_that_cannot_run_again_awaits_no_retry_and_says_why(shop):
    assert list(rows(shop, "--awaiting-retry")) == ["refuted"]
    assert [record.key for record in shop.ledger().list(awaiting_retry=True)] == ["refuted"]
    notes = {key: row["NOTE"] for key, row in rows(shop, "--all").items()}
    assert {key: note for key, note in notes.items() if note != "<none>"} == {
        "declined": "PermanentlyRefused",
        "final": "PermanentlyRefused",
        "full": "HistoryFull",
        "seeded": "Seeded",
    }


@pytest.mark.parametrize(
    ("key", "said", "unsaid"),
    [
        ("asked", ['{"agent":"bot"}', " approve asked-"], "Approved"),
        ("approved", ["(Approved)", "when its caller comes back"], " approve approved-"),
        ("declined", ["refused for good", "no funds", "permanent:"], "may call again"),
        ("full", ["history is full"], "may call again"),
        ("spent", ["maxAttempts"], "may call again"),
        ("refuted", ["may call again", "Idempotency key: once"], "Mode:"),
        ("seeded", ["ada seeded it", "whatever its arguments"], "Idempotency key"),
        ("doubted", ["another call ran with no claim", "as OutcomeUnknown"], "Would replay"),
        ("repeated", ["Observe.", "replay:    2 calls", "1 call", "PausedBySpec"], "Next:"),
    ],
)
def test_show_says_what_a_retry_would_meet(shop, key, said, unsaid):
    shown = run(shop, "show", key).stdout
    assert [text for text in said if text not in shown] == []
    assert unsaid not in shown


@pytest.mark.parametrize(
    ("key", "code", "said"),
    [("full", 3, "history is full"), ("final", 3, "not tried again"), ("approved", 6, "approved")],
)
def test_wait_says_what_its_exit_code_cannot(shop, key, code, said):
    done = run(shop, "wait", key, "--timeout", "0")
    assert (done.exit_code, said in done.stderr) == (code, True)
