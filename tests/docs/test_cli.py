import re

import click
import pytest

from kubeffect.cli import main
from tests.docs.pages import blocks, read
from tests.docs.test_commands import shell

PAGE = read("docs/reference/cli.md")


@pytest.mark.parametrize(
    "name", ["list", "show", "reconcile", "resolve", "approve", "wait", "doctor", "evidence"]
)
def test_the_reference_names_every_flag(name):
    command = main.get_command(click.Context(main), name)
    flags = {flag for param in command.params for flag in param.opts if flag.startswith("--")}
    assert flags - set(re.findall(r"--[a-z-]+", PAGE)) == set()


def test_a_resolver_can_run_the_first_example(served):
    def refund():
        raise TimeoutError

    served.policy()
    with pytest.raises(TimeoutError):
        served.ledger().call("payments.refund", refund, key="refund:req_1")
    environment = served.environment("resolver") | {"PATH": f"{served.cluster.kubectl.parent}:/bin"}

    printed = shell(blocks(read("docs/guides/doubts.md"), "sh")[0], served.directory, environment)

    assert "raised TimeoutError" in printed
    assert printed.endswith("\nCOMMITTED\n")
