"""The process that a claim names, and when a killed `exec` counts as gone."""

import fcntl
import os
import signal
import termios
from contextlib import closing

import pytest

import kubeffect
from tests.exec.desk import HOLD, KUBEFFECT, Desk, children_of, is_alive
from tests.support.waiting import eventually


def test_the_claim_names_the_commands_own_process_in_the_usual_two_requests(desk, proxy):
    kubeconfig = proxy.kubeconfig(desk.space.kubeconfig("executor"))

    done = desk.run('echo "$KUBEFFECT_ATTEMPT_ID $PPID"', f"--kubeconfig={kubeconfig}")

    attempt = desk.space.effect(desk.key)["spec"]["attempt"]
    assert done.stdout.split() == [attempt["id"], str(attempt["worker"]["pid"])]
    assert desk.lines("runs") == [str(attempt["worker"]["command"]["pid"])]
    assert [r.method for r in proxy.requests if r.writes_effect] == ["POST", "PUT"]


def test_a_process_that_is_killed_before_the_claim_is_held_has_done_nothing(desk, proxy):
    def before(request):
        if request.writes_effect and request.method == "POST":
            pid = request.body["spec"]["attempt"]["worker"]["command"]["pid"]
            os.kill(pid, signal.SIGKILL)
            eventually(lambda: not is_alive(pid))

    proxy.before = before
    kubeconfig = proxy.kubeconfig(desk.space.kubeconfig("executor"))

    done = desk.run("true", f"--kubeconfig={kubeconfig}")

    assert (done.returncode, desk.runs, desk.status["state"]) == (126, 0, "FAILED")


def test_the_command_gets_the_descriptors_and_signals_that_it_would_get_alone(desk):
    def inherit():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    def shown(*before):
        looks = (["ls", "/proc/self/fd"], ["grep", "^Sig[BI]", "/proc/self/status"])
        started = [
            desk.spawn(
                [*(word.format(look[0]) for word in before), *look],
                pass_fds=[extra.fileno()],
                preexec_fn=inherit,
            )
            for look in looks
        ]
        return [desk.finish(process).stdout for process in started]

    with (desk.directory / "extra").open("w") as extra:
        assert shown(*KUBEFFECT, "exec", "--action=job", f"--key={desk.key}:{{}}", "--") == shown()


def test_on_a_terminal_no_worker_is_named_since_the_commands_children_cannot_be_found(desk):
    keyboard, terminal = os.openpty()
    process = desk.spawn(
        desk.command("true"),
        stdin=terminal,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )

    assert (desk.finish(process).returncode, desk.runs) == (0, 1)
    assert "worker" not in desk.space.effect(desk.key)["spec"]["attempt"]
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.slow
def test_a_child_that_left_the_process_group_keeps_the_worker_from_being_gone(desk):
    def is_gone():
        assert desk.run("true", "--wait=1m", action="brief").returncode == 4
        return "workerGone" in desk.status

    process = desk.start(f"timeout 300 sh -c 'echo $$ >inner; {HOLD}'; true", action="brief")
    eventually(lambda: desk.lines("inner"))
    process.kill()
    process.wait()
    eventually(lambda: not is_alive(desk.lines("runs")[0]))

    assert not is_gone()
    desk.release()
    eventually(is_gone)
    assert desk.runs == 1


@pytest.mark.slow
def test_a_killed_exec_frees_its_key_only_once_the_commands_child_has_ended(
    served, provider, tmp_path
):
    def call_again():
        with pytest.raises(kubeffect.AmbiguousEffect):
            ledger.call("job", lambda payment, amount: None, key=desk.key, args=(desk.key, 5))
        return "workerGone" in desk.status

    def is_freed():
        served.reconcile(desk.key)
        return desk.status["state"] == "FAILED"

    served.verifier(provider, absenceIsFinalAfter="1s")
    served.policy(lease="2s", record=["payment", "amount"], verification={"verifier": "refunds"})
    ledger = served.ledger()
    with closing(Desk(served, tmp_path)) as desk:
        flags = (f"--arg=payment={desk.key}", "--json-arg=amount=5")
        process = desk.start("wait", *flags, before=f"({HOLD}) & echo $! >inner")
        # As in a kill by name, the guard goes too, so nothing ends the command's child.
        (guard,) = children_of(process.pid) - {int(desk.lines("runs")[0])}
        os.kill(guard, signal.SIGKILL)
        eventually(lambda: not is_alive(guard))
        process.kill()
        process.wait()
        eventually(lambda: desk.status.get("attention") and not is_alive(desk.lines("runs")[0]))
        assert (call_again(), is_freed()) == (False, False)

        desk.release()
        eventually(call_again)
        eventually(is_freed)
        assert (desk.run("true", *flags).returncode, desk.runs) == (0, 2)
