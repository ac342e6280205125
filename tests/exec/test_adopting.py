"""`exec` around a job that ran before kubeffect did."""

import json
import uuid

import pytest

from tests.cli.test_reading import put
from tests.resources.by_hand import EffectWriter

SAY_KEY = 'echo "$KUBEFFECT_IDEMPOTENCY_KEY"'


@pytest.fixture(scope="module")
def observed(exec_space):
    rules = [{"when": "has(context.agent)", "decision": "Deny"}, {"decision": "Allow"}]
    exec_space.policy("observed", actions=["observed"], mode="Observe", rules=rules)
    return "observed"


def test_an_adopted_key_is_sent_again_and_other_arguments_follow_a_final_refusal(runner):
    def charge(card, code):
        flags = ("--idempotency-key=pay:{order}", "--arg=order=a:b", f"--arg=card={card}")
        codes = ("--not-executed-exit-codes=8", "--permanent-exit-codes=9")
        return runner.run(f"{SAY_KEY} >>sent; exit {code}", *flags, *codes)

    busy, declined, repeat, other = (charge(*each) for each in ("a8", "a9", "a0", "b0"))

    assert [each.returncode for each in (busy, declined, repeat, other)] == [3, 3, 8, 0]
    assert "may run again" in busy.stderr
    assert "not tried again" in declined.stderr
    first, second, third = runner.lines("sent")
    assert first == second == "pay:a:b" != third


def test_the_record_holds_the_context_and_the_uuid_that_was_sent(runner):
    context = ("--call-context=agent=a=b", '--call-context={"order": 42}')
    sent = runner.run(SAY_KEY, "--idempotency-format=uuid", *context).stdout.strip()

    record = runner.space.ledger().get(runner.key)
    assert (record.idempotency_key, uuid.UUID(sent).version) == (sent, 4)
    assert record.context == {"agent": "a=b", "order": 42}


def test_seeded_work_is_not_done_again_whatever_its_arguments(runner):
    seeded = {"spec.action": "job", "spec.attempt.argumentsDigest": "any", "status.result": "[1]"}
    put(EffectWriter(runner.space), runner.key, "COMMITTED", changes=seeded)

    assert (runner.run("true", "--arg=order=1").returncode, runner.runs) == (0, 0)


def test_under_observe_every_call_runs_and_exits_with_its_own_code(runner, observed):
    denied = runner.run("exit 42", "--call-context=agent=bot", action=observed)
    repeat = runner.run("kill -9 $$", action=observed)

    assert (denied.returncode, repeat.returncode, runner.runs) == (42, 137, 2)
    assert "Enforce would have refused it: DeniedByRule" in denied.stderr
    assert "Enforce would not have run it" in repeat.stderr
    assert runner.status["state"] == "AMBIGUOUS"


def test_an_observed_call_that_the_ledger_refuses_is_printed_for_seeding(runner, observed, proxy):
    proxy.before = lambda request: 403 if request.writes_effect else None
    kubeconfig = proxy.kubeconfig(runner.space.kubeconfig("executor"))

    done = runner.run("true", f"--kubeconfig={kubeconfig}", action=observed)

    (row,) = (json.loads(line) for line in done.stderr.splitlines() if line.startswith("{"))
    assert (row["action"], row["key"]) == (observed, runner.key)
    assert (done.returncode, runner.runs, runner.status) == (0, 1, {})
