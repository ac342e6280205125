"""The public MCP conformance suite, against a server alone and then through the gateway."""

import os
import sys
from collections import Counter
from contextlib import contextmanager

import pytest

from tests.conformance import server
from tests.mcp import harness

SCENARIOS = 32
TOOLS = [{"name": name, "action": "suite.call", "key": name} for name in server.SCHEMAS]
CALLED = server.SCHEMAS.keys() - {"json_schema_2020_12_tool"}
# One returns an error. The suite answers the other's form by unticking its only box.
DOUBTS = {"test_error_handling", "test_elicitation_sep1034_defaults"}


@contextmanager
def serving():
    """Gives the URL, and a count of each tool's runs that is filled in at the end."""
    runs = Counter()
    with harness.running([sys.executable, server.__file__], os.environ) as process:
        yield process.stdout.readline().strip(), runs
        process.kill()
        runs.update(process.stdout.read().split())


def with_status(scenarios, status):
    checks = ((name, check) for name, checks in scenarios.items() for check in checks)
    return {(name, check["id"]) for name, check in checks if check["status"] == status}


@pytest.fixture(scope="module")
def alone(run_suite):
    with serving() as (url, _):
        return run_suite(url)


def test_the_server_passes_alone(alone):
    assert len(alone) == SCENARIOS
    assert with_status(alone, "FAILURE") == set()


def test_it_passes_the_same_checks_through_the_gateway_with_every_tool_protected(
    run_suite, alone, space
):
    space.policy()
    with serving() as (url, runs):
        command = harness.command(space, [url], "--listen", "0", tools=TOOLS)
        with harness.running(command, space.environment()) as gateway:
            through = run_suite(gateway_url := harness.url_of(gateway))
            with harness.agent_of(gateway_url, "legacy") as agent:
                again = {name: agent.call(name) for name in CALLED}

    assert len(through) == SCENARIOS
    assert with_status(through, "FAILURE") == set()
    for status in ("SUCCESS", "WARNING"):
        assert with_status(through, status) == with_status(alone, status)
    states = {name: space.status(name)["state"] for name in CALLED}
    assert states == {name: "AMBIGUOUS" if name in DOUBTS else "COMMITTED" for name in CALLED}
    assert all(harness.OUTCOME in result.meta for result in again.values())
    assert runs == dict.fromkeys(CALLED, 1)
