"""`run`, `resume` and `report` with real commands, on the real API server."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner
from markdown_it import MarkdownIt

from kubeffect.cli import main
from kubeffect.core.effects.keys import effect_name
from kubeffect.services.reports.model import RunReport
from tests.docs.pages import ROOT, read
from tests.support.waiting import eventually

STEPS = """
import sys, kubeffect
from tests.support.provider import send
pay = kubeffect.protect("pay", key="{payment}")(lambda payment: send(sys.argv[1], payment))
for payment in sys.argv[2:]:
    try:
        pay(payment)
    except kubeffect.EffectError:
        pass
"""


class RunCli:
    def __init__(self, space, provider, report_in):
        self.space, self.provider = space, provider
        self.folder = space.directory / "out"
        self.report = lambda: report_in(self.folder)

    def steps(self, *payments):
        """A program that exits 0 whatever it is refused."""
        return [sys.executable, "-c", STEPS, self.provider.url, *payments]

    def type(self, verb, *arguments, role="executor", **environment):
        arguments = [verb, "--run-dir", self.folder, *arguments]
        environment = self.space.environment(role) | environment
        return CliRunner().invoke(
            main, map(str, arguments), env=environment, catch_exceptions=False
        )

    def ends(self, *arguments, **options):
        done = self.type(*arguments, **options)
        return done.exit_code, done.stdout.splitlines()[-1]

    def start(self, *arguments):
        command = [sys.executable, "-m", "kubeffect", "run", "--run-dir", self.folder, *arguments]
        return subprocess.Popen(command, env=self.space.environment(), stdout=subprocess.PIPE)


@pytest.fixture
def cli(space, provider, report_in, monkeypatch):
    monkeypatch.chdir(ROOT)
    space.policy()
    return RunCli(space, provider, report_in)


def test_a_finished_run_does_not_start_its_command_again(cli, tmp_path):
    done = (0, "COMPLETED_UNVERIFIED")
    assert cli.ends("run", "job", "--profile", "demo", "--", "true") == done
    for verb in ("run", "resume"):
        assert cli.ends(verb, "job", "--", "touch", tmp_path / "ran") == done
        assert cli.report()["refusal"]["code"] == "run_finished"
    for verb, code in (("run", 1), ("resume", 3)):
        assert cli.ends(verb, "job", "--profile", "Regulated", "--", "true")[0] == code
    assert not (tmp_path / "ran").exists()


def test_a_gate_exits_2_at_the_first_step_and_1_after_a_write(cli, space, provider):
    assert cli.ends("run", "job", "--", *cli.steps("a")) == (2, "HALTED")
    assert cli.report()["failed_check"]["code"] == "effect_verifier_missing"
    assert provider.writes == []

    space.policy(rules=[{"when": "args.payment == 'a'", "decision": "Allow"}])
    again = ("run", "job", "--profile", "Demo", "--", *cli.steps("a", "b"))
    assert cli.ends(*again) == (1, "HALTED")
    assert not cli.report()["safe_to_retry"]
    assert [write["payment"] for write in provider.writes] == ["a"]


def test_resuming_is_refused_without_a_run_and_after_a_denial(cli, space, provider):
    assert cli.ends("resume", "job", "--", *cli.steps("a")) == (3, "FAILED")
    assert cli.report()["refusal"]["code"] == "run_not_found"
    assert "No run in the namespace" in cli.type("report", "job").stderr

    space.policy(rules=[{"decision": "RequireApproval"}])
    assert cli.ends("run", "job", "--profile", "Demo", "--", *cli.steps("a")) == (1, "HALTED")
    assert cli.report()["next_steps"][0]["command"].startswith("kubeffect approve a-")
    deny = ["deny", "a", "--attempt", "1", "--reason", "too much"]
    assert CliRunner().invoke(main, deny, env=space.environment("approver")).exit_code == 0

    assert cli.ends("resume", "job", "--", *cli.steps("a")) == (3, "HALTED")
    assert (cli.report()["reason"], cli.report()["safe_to_retry"]) == ("approval_denied", False)
    assert provider.writes == []


@pytest.mark.parametrize(
    ("command", "reason"),
    [(["no-such-program"], "command_not_started"), (["sh", "-c", "exit 2"], "command_failed")],
)
def test_a_command_that_fails_is_reported_and_exits_1(cli, command, reason):
    assert cli.ends("run", "job", "--profile", "Demo", "--", *command) == (1, "FAILED")
    assert (cli.report()["reason"], cli.report()["safe_to_retry"]) == (reason, True)


def test_a_signalled_command_is_cancelled_even_if_it_exits_0(cli):
    script = "trap 'printf unfinished; exit 0' TERM; echo ready; while :; do sleep 0.1; done"
    with cli.start("job", "--profile", "Demo", "--", "sh", "-c", script) as holder:
        try:
            holder.stdout.readline()
            assert cli.ends("run", "job", "--", "true") == (1, "FAILED")
            assert cli.report()["refusal"]["code"] == "run_in_progress"
        finally:
            holder.send_signal(signal.SIGTERM)
        assert holder.stdout.read().endswith(b"\nFAILED\n")
    assert (holder.returncode, cli.report()["transaction_outcome"]) == (1, "CANCELED")


@pytest.mark.slow
def test_a_crash_leaves_no_earlier_safe_to_retry_and_the_report_is_rebuilt(cli, provider):
    cli.ends("run", "job", "--profile", "Demo", "--", "false")
    assert cli.report()["safe_to_retry"]
    provider.answers_writes.clear()
    with cli.start("job", "--lease", "5s", "--", *cli.steps("a")) as holder:
        eventually(lambda: provider.writes)
        holder.kill()
    assert not cli.report()["safe_to_retry"]

    def has_lapsed():
        assert cli.ends("report", "job", role="viewer") == (0, "FAILED")
        return cli.report()["reason"] == "run_lease_lapsed"

    eventually(has_lapsed)
    assert [entry["standing"] for entry in cli.report()["effect_journal"]] == ["in_doubt"]
    assert cli.ends("resume", "job", "--", *cli.steps("a")) == (3, "FAILED")
    assert provider.count("a") == 1


@pytest.mark.parametrize("obstacle", ["out", "out/report.json/x"])
def test_an_unwritable_folder_is_found_before_anything_runs(cli, space, obstacle):
    path = space.directory / obstacle
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    done = cli.type("run", "job", "--", "true")
    assert (done.exit_code, "Cannot write the report" in done.stderr) == (1, True)
    assert not list(space.admin.items(space.path("effectruns")))


@pytest.mark.parametrize(
    "arguments",
    [("--", "python", "job.py"), ("job",), ("job", "--"), ("job", "--lease", "0", "--", "true")],
)
def test_wrong_usage_does_not_exit_as_a_gate_does(cli, arguments):
    assert cli.type("run", *arguments).exit_code == 1
    assert not cli.folder.exists()


@pytest.mark.parametrize("command", ["run", "resume"])
@pytest.mark.parametrize("key", ["nightly:{{ ds }}", "nightly:$(DAY)", "nightly:", "job\r"])
def test_a_key_that_was_not_filled_in_starts_nothing(cli, command, key):
    done = cli.type(command, key, "--profile=Demo", "--", "true")
    assert (done.exit_code, "The key " in done.stderr, cli.folder.exists()) == (1, True, False)


def test_runs_do_not_nest(cli):
    assert "do not nest" in cli.type("run", "job", "--", "true", KUBEFFECT_RUN="a/b/c").stderr


def test_a_run_that_cannot_be_read_is_never_safe_to_retry(cli):
    assert cli.ends("run", "job", "--", "true", role="nobody") == (1, "FAILED")
    report = cli.report()
    assert (report["reason"], report["safe_to_retry"]) == ("api_path_unavailable", False)


def test_the_command_follows_the_kubeconfig_flag(cli, space, provider):
    flags = ("--profile", "Demo", "--kubeconfig", space.kubeconfig("executor"))
    assert cli.ends("run", "job", *flags, "--", *cli.steps("a"), role="nobody")[0] == 0
    assert provider.count("a") == 1


def test_users_text_stays_text_and_out_of_the_journal(cli):
    key = "`` <b>Planted Name</b> [a](b) |\n# planted@example.com \x1b[31m`"
    step = "planted-name.1-planted-street.tok_planted"
    command = ["sh", "-c", '"$@"; false', "-", *cli.steps(step)]
    cli.ends("run", key, "--profile", "Demo", "--", *command)

    report, page = cli.report(), (cli.folder / "REPORT.md").read_text()
    assert (report["run"]["key"], report["steps"][0]["effect"]) == (key, effect_name(step))
    assert "planted" not in json.dumps(report["effect_journal"]).lower()
    html = MarkdownIt().enable("table").render(page)
    assert "&lt;b&gt;Planted Name" in html
    assert html.count("<h1>") == 1
    assert not any(markup in html for markup in ("<b>", "<a ", "\x1b"))


def test_a_report_has_every_field_of_the_first_release(cli, report_in):
    """The sample must never be changed or made again."""
    first = report_in(Path(__file__).with_name("version-1"))
    cli.ends("run", "job", "--", *cli.steps("a"))
    for field, was in first.items():
        now = cli.report()[field]
        was, now = (was[0], now[0]) if isinstance(was, list) else (was, now)
        assert not isinstance(was, dict) or was.keys() <= now.keys()


def test_the_page_names_every_flag_and_field():
    commands = [main.get_command(click.Context(main), n) for n in ("run", "resume", "report")]
    flags = {flag for each in commands for param in each.params for flag in param.opts} - {"key"}
    for page, names in {"cli": flags, "formats": RunReport.model_fields}.items():
        text = read(f"docs/reference/{page}.md")
        assert [name for name in names if f"`{name}" not in text] == []


def test_a_step_that_was_left_in_the_background_is_in_the_report(cli, provider):
    # It starts only once the script has ended.
    late = '(while kill -0 $$ 2>/dev/null; do sleep 0.05; done; "$@") &'
    command = ("sh", "-c", late, "sh", *cli.steps("a"))

    assert cli.ends("run", "job", "--profile", "Demo", "--", *command)[0] == 0
    assert [step["standing"] for step in cli.report()["effect_journal"]] == ["committed"]
    assert [write["payment"] for write in provider.writes] == ["a"]


def test_a_run_stricter_than_demo_takes_no_step_that_is_only_observed(cli, space, provider):
    space.verifier(provider)
    space.policy(mode="Observe", verification={"verifier": "refunds"})

    assert cli.ends("run", "job", "--", *cli.steps("a")) == (2, "HALTED")
    assert (cli.report()["reason"], provider.writes) == ("policy_not_enforced", [])


def test_a_run_whose_step_was_refused_for_good_is_not_safe_to_retry(cli):
    step = ("exec", "--action=pay", "--key=a", "--permanent-exit-codes=9", "--", "sh", "-c")
    command = (sys.executable, "-m", "kubeffect", *step, "exit 9")

    assert cli.ends("run", "job", "--profile", "Demo", "--", *command)[0] == 1
    report = cli.report()
    assert (report["safe_to_retry"], report["agent_outcome"]) == (False, "needs_review")
    assert "refused for good" in report["next_steps"][0]["text"]
    assert "resume" not in str(report["next_steps"])
