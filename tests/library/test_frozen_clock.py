"""An application's test may freeze time. Waits still end, and leases are still renewed."""

import os
import subprocess
import sys
from pathlib import Path

from kubeffect.core.effects.keys import effect_name
from tests.library.shop import new_key
from tests.support.proxy import DROP_REQUEST


def run(*arguments, env=None):
    command = [sys.executable, Path(__file__).with_name("frozen.py"), *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
    return done.stderr if done.returncode else "ended"


def test_every_wait_ends_and_a_memory_ledger_follows_the_frozen_clock():
    assert run("in_memory") == "ended"


def test_a_lease_is_renewed_by_the_servers_clock_in_the_past_and_in_the_future(shared):
    assert run("renews", new_key(), env=shared.environment()) == "ended"


def test_deadlines_end_and_an_outcome_is_still_retried(shared, proxy):
    key, dropped = new_key(), []

    def lose(request):
        name = request.body["metadata"]["name"] if request.writes_effect else None
        is_report = name == effect_name(key) and request.body["status"]["state"] == "COMMITTED"
        unreachable = effect_name("unreachable")
        if name == unreachable or (is_report and unreachable not in dropped):
            dropped.append(name)
            return DROP_REQUEST
        return None

    proxy.before = lose
    env = shared.environment() | {
        "KUBECONFIG": os.fspath(proxy.kubeconfig(shared.kubeconfig("executor")))
    }

    assert run("through_an_outage", key, env=env) == "ended"
    assert (dropped[0], shared.status(key)["state"]) == (effect_name(key), "COMMITTED")
