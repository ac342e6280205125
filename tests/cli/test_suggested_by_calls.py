"""What the library and a run's report suggest reaches the cluster that was chosen."""

import json
import re

import pytest

import kubeffect
from tests.cli.test_suggestions import Terminal


def test_every_kind_of_refusal_names_the_same_cluster_and_the_cluster_holds_no_path(space):
    def send(amount):
        raise TimeoutError

    def suggested(call, *arguments, **options):
        with pytest.raises(kubeffect.EffectError) as raised:
            call(*arguments, **options)
        return raised.value.command

    terminal = Terminal(space)
    ledger = kubeffect.Ledger(kubeconfig=terminal.file, context="the shop", namespace=space.name)
    space.policy(actions=["pay"])
    with pytest.raises(TimeoutError), ledger.run("job", profile="Demo"):
        ledger.call("pay", send, key="a", args=[1])

    commands = [
        suggested(ledger.call, "pay", send, key="a", args=[1]),
        suggested(ledger.call, "pay", send, key="a", args=[2]),
        suggested(ledger.call, "mail", send, key="b", args=[1]),
        suggested(ledger.wait, "a", 0, settled=True),
        suggested(ledger.run("job", profile="Demo").__enter__),
    ]

    filled_in = {"<--committed or --failed>": "--committed --dry-run"}
    for command in commands:
        done = terminal.run(
            re.sub("<.*?>", lambda blank: filled_in.get(blank[0], "x"), command), elsewhere=True
        )
        assert (done.returncode, bool(done.stdout + done.stderr)) == (0, True), done.stderr
    stored = space.kubectl("get", "effects,effectruns,events", "-o", "yaml").stdout
    assert "my config" not in stored


def test_a_report_says_how_to_run_again_in_the_same_context(space):
    terminal, folder = Terminal(space), space.directory / "report"
    terminal.run(f"kubeffect run job --profile Demo --run-dir report {terminal.flags} -- false")
    (step,) = json.loads((folder / "report.json").read_text())["next_steps"]

    again = f"--run-dir {folder} -- kubectl config current-context"
    assert terminal.paste(step["command"].replace("-- COMMAND...", again)).startswith("the shop\n")


def test_a_step_suggests_the_cluster_that_its_run_was_given(space):
    terminal, said = Terminal(space), space.directory / "said"
    step = f"sh -c 'kubeffect exec --action mail --key a -- true 2>{said}'"
    terminal.run(f"kubeffect run job --profile Demo --run-dir report {terminal.flags} -- {step}")

    (command,) = re.findall("Next: (.*)", said.read_text())
    assert "--context 'the shop'" in command
