import json
import signal

import pytest
from click.testing import CliRunner

from kubeffect.cli import main
from kubeffect.cli.child import CommandNotStarted
from kubeffect.cli.exec.options import key_of
from tests.exec.runner import HOLD, KUBEFFECT
from tests.support.waiting import eventually


def test_a_command_that_succeeded_is_not_run_again_and_nothing_of_it_is_stored(runner):
    script = 'cat; echo hunter2 >&2; echo "$KUBEFFECT_ATTEMPT $KUBEFFECT_IDEMPOTENCY_KEY"'
    flags = ("--arg=order=007", "--json-arg=amount=12.5", "--arg=note=hunter2")

    first = runner.finish(runner.spawn(runner.command(script, *flags)), "hunter2\n")
    repeat = runner.run("echo another temporary path", *flags)
    mismatch = runner.run("true", "--arg=order=008")

    effect = runner.space.effect(runner.key)
    attempt = effect["spec"]["attempt"]
    assert (first.returncode, first.stderr) == (0, "hunter2\n")
    assert first.stdout == f"hunter2\n1 {attempt['idempotencyKey']}\n"
    assert (repeat.returncode, repeat.stdout, mismatch.returncode, runner.runs) == (0, "", 10, 1)
    assert attempt["arguments"] == {"order": "007", "amount": 12.5}
    assert "hunter2" not in json.dumps(effect)


def test_a_replay_needs_no_stored_result(runner):
    runner.space.policy("private", actions=["private"], storeResult=False)

    assert [runner.run("true", action="private").returncode for _ in range(2)] == [0, 0]
    assert runner.runs == 1


@pytest.mark.parametrize(
    ("script", "noted"), [("exit 127", "ExitCode127"), ("kill -9 $$", "KilledBySignal9")]
)
def test_any_other_ending_is_a_doubt_that_is_not_retried(runner, script, noted):
    first, retry = runner.run(script, "--not-executed-exit-codes=9"), runner.run("true")

    assert (first.returncode, retry.returncode, runner.runs) == (4, 4, 1)
    assert (runner.status["state"], runner.status["history"][-1]["message"]) == ("AMBIGUOUS", noted)
    assert "Next: " in first.stderr


def test_a_command_that_did_nothing_may_run_again(runner):
    def start(program):
        command = [*KUBEFFECT, "exec", "--action=job", f"--key={runner.key}", "--", program]
        return runner.finish(runner.spawn(command)).returncode, runner.status["state"]

    assert start("./hunter2") == (127, "FAILED")
    (runner.directory / "hunter2").touch()
    assert start("./hunter2") == (126, "FAILED")
    assert runner.run("exit 100", "--not-executed-exit-codes=6, 100").returncode == 3
    assert runner.run('echo "$KUBEFFECT_ATTEMPT"').stdout == "4\n"
    assert "hunter2" not in json.dumps(runner.status)


@pytest.mark.parametrize(
    ("action", "policy", "code"),
    [
        ("large", {"rules": [{"when": "args.amount > 5", "decision": "RequireApproval"}]}, 6),
        ("banned", {"rules": [{"decision": "Deny"}]}, 8),
        ("paused", {"paused": True}, 9),
    ],
)
def test_each_refusal_by_policy_has_its_own_code(runner, action, policy, code):
    runner.space.policy(action, actions=[action], record=["amount"], **policy)

    assert (runner.run("true", "--json-arg=amount=6", action=action).returncode, runner.runs) == (
        code,
        0,
    )


def test_nothing_runs_without_a_ledger(runner):
    done = runner.run("true", f"--kubeconfig={runner.space.kubeconfig('nobody')}")

    assert (done.returncode, runner.runs) == (11, 0)


@pytest.mark.slow
def test_a_command_that_outlasts_its_lease_keeps_the_key_and_a_waiter_gets_its_outcome(runner):
    runner.space.policy("long", actions=["long"], lease="4s")
    holder = runner.start(HOLD, action="long")
    first_end = runner.status["leaseExpiresAt"]
    waiter = runner.spawn(runner.command("true", "--wait=2m", action="long"))
    seen = set()
    eventually(lambda: seen.add(runner.status["leaseExpiresAt"]) or len(seen - {first_end}) > 3)

    assert runner.run("true", action="long").returncode == 5
    assert waiter.poll() is None
    runner.release()
    assert (runner.finish(holder).returncode, runner.finish(waiter).returncode, runner.runs) == (
        0,
        0,
        1,
    )


@pytest.mark.parametrize(
    ("limit", "code", "attention"),
    [("1h", 0, None), pytest.param("2s", 4, "Conflict", marks=pytest.mark.slow)],
)
def test_a_success_after_a_lapse_is_a_conflict_only_past_the_longest_duration(
    runner, limit, code, attention
):
    action = f"brief-{limit}"
    runner.space.policy(action, actions=[action], lease="2s", maxDuration=limit)
    holder = runner.start(HOLD, action=action)
    holder.send_signal(signal.SIGSTOP)
    assert runner.run("true", "--wait=1m", action=action).returncode == 4

    holder.send_signal(signal.SIGCONT)
    runner.release()

    assert (runner.finish(holder).returncode, runner.runs) == (code, 1)
    assert runner.status.get("attention") == attention


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--key=k true", "Put --"),
        ("--key=k git log -- file", "Put --"),
        ("--key=k --", "Missing argument"),
        ("-- true", "one of --key and --key-template"),
        ("--key=k --key-template=k -- true", "one of --key and --key-template"),
        ("--key= -- true", "not empty"),
        ("--key=report:$(SLOT) -- true", "$(SLOT)"),
        ("--key-template={slot} --arg=slot=$(SLOT) -- true", "$(SLOT)"),
        ("--key-template=report:{slot} --arg=slot= -- true", "is None or empty"),
        ("--key=report:${SLOT} -- true", "no shell has expanded"),
        ("--key=report:$SLOT -- true", "no shell has expanded"),
        ("--key-template=report:{slot} --arg=slot=$SLOT -- true", "no shell has expanded"),
        ("--key=report:{{ds}} -- true", "never rendered"),
        ("--key-template=report:{{ds}} -- true", "never rendered"),
        ("--key-template=report:{day} --arg=day=$(params.day) -- true", "never rendered"),
        ("--key-template=r:{day}:x --arg=day=%DAY% -- true", "never rendered"),
        ('--key-template={o.id} --json-arg=o={"id":"{{hunter2}}"} -- true', "argument o.id"),
        ("--key-template=mail:{id} --arg=id=null -- true", "missing value"),
        ("--key=report: -- true", "ends with a colon"),
        ("--key=report:{slot} --arg=slot=1 -- true", "Use --key-template"),
        ("--key=k --arg=hunter2 -- true", "NAME=VALUE"),
        ("--key=k --arg=a=1 --json-arg=a=1 -- true", "twice"),
        ("--key=k --json-arg=a=hunter2 -- true", "not JSON"),
        (f"--key=k --json-arg=a={'[' * 40}{']' * 40} -- true", "nests"),
        ("--key=k --not-executed-exit-codes=0 -- true", "from 1 to 127"),
        ("--key=k --not-executed-exit-codes=137 -- true", "from 1 to 127"),
        ("--key=k --permanent-exit-codes=0 -- true", "from 1 to 127"),
        ("--key=k --idempotency-key= -- true", "1 to 255"),
        ("--key=k --idempotency-key=c-$ORDER -- true", "no shell has expanded"),
        ("--key=k --idempotency-key=c-${order} --arg=order=1 -- true", "no shell has expanded"),
        ("--key=k --idempotency-key=c-{{ds}} -- true", "never rendered"),
        ("--key=k --idempotency-key=c-{order} -- true", "order"),
        ("--key=k --idempotency-key=c-{order} --arg=order= -- true", "is None or empty"),
        ("--key=k --idempotency-key=c-{order} --arg=order=null -- true", "missing value"),
        ("--key=k --idempotency-key=c-{order!s} --arg=order=1 -- true", "cannot be filled"),
        ("--key=k --idempotency-key=c-{order-id} --arg=order=1 -- true", "cannot be filled"),
        ("--key=k --idempotency-key=c-{order --arg=order=1 -- true", "cannot be filled"),
        ("--key=k --call-context=hunter2 -- true", "NAME=TEXT"),
        ("--key=k --call-context={hunter2} -- true", "not a JSON object"),
        ("--key=k --call-context=pod=$(POD) -- true", "$(POD)"),
        pytest.param(f"--key=k --call-context=a={'hunter2' * 300} -- true", "2,048", id="large"),
        ("--key=k --wait=soon -- true", "like 90s"),
    ],
)
def test_wrong_usage_is_refused_before_any_cluster_is_needed(line, advice):
    done = CliRunner().invoke(main, ["exec", "--kubeconfig=/none", "--action=job", *line.split()])

    assert done.exit_code == 2
    assert advice in done.stderr
    assert "hunter2" not in done.stderr


def test_a_price_is_not_taken_for_a_variable():
    assert key_of("tip:$5", None, {"note": "in $USD"}) == "tip:$5"
    assert key_of(None, "tip:${cents}", {"cents": "5", "note": "in $USD"}) == "tip:$5"
    assert key_of(None, "{{{id}}}", {"id": "a", "body": "Dear {{ name }},\r\n"}) == "{a}"


def test_a_list_that_was_saved_on_windows_sends_nothing_again(runner):
    ids = [f"{runner.key}-a", f"{runner.key}-b"]
    (runner.directory / "plain").write_text(f"{ids[0]}\n")
    (runner.directory / "saved").write_text("\n".join([*ids, ""]), "utf-8-sig", newline="\r\n")
    send = """exec --action=job --key-template='{id}' --arg=id="$id" -- sh -c 'echo >>runs'"""
    loop = f'cat plain saved | while read -r id; do "$@" {send}; echo $?; done'

    done = runner.finish(runner.spawn(["sh", "-c", loop, "sh", *KUBEFFECT]))

    assert (done.stdout.split(), runner.runs) == (["0", "2", "2"], 1)


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("curl -u me:hunter2 shop", "Cannot start curl ...: No such file. Only a shell"),
        ("TOKEN=hunter2", "Cannot start TOKEN=...: No such file. Only a shell"),
    ],
)
def test_a_shells_line_in_place_of_a_program_is_explained_and_not_printed(program, said):
    assert str(CommandNotStarted(program, FileNotFoundError(2, "No such file"))).startswith(said)
