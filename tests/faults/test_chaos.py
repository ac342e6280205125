"""A short seed of `make chaos`, and its controls."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import kubeffect
from chaos.builds import Build
from chaos.faults import FAULTS, schedule
from chaos.postgres.faults import ROW_FAULTS
from chaos.rounds import Play, Round
from chaos.site import throwaway_cluster

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def own_cluster():
    """Not the shared one, whose other tests need an API server that stays up."""
    with throwaway_cluster() as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("build", "rules"),
    [
        pytest.param(Build.PLAIN_RETRY, {"acted_twice"}, marks=pytest.mark.slow),
        (Build.UNKNOWN_IS_FAILED, {"acted_twice", "failed_but_acted", "doubt_not_reported"}),
        pytest.param(
            Build.PROXY_RESENDS,
            {"acted_twice", "sent_twice", "started_without_a_claim", "outcome_untrue"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            Build.PROXY_LOST_IS_FAILED,
            {"acted_twice", "failed_but_acted", "doubt_not_reported", "outcome_untrue"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_checker_fails_a_control(own_cluster, tmp_path, build, rules):
    plan = Round("1", calls=20, faults=3, build=build, kinds=["provider-reply-dropped"])
    summary = play(plan, own_cluster, tmp_path)
    assert rules <= {violation.rule for violation in summary.violations}


def test_no_fault_makes_a_key_act_twice(own_cluster, tmp_path):
    kinds = [kind for kind in FAULTS if kind not in ("api-server-restarted", "etcd-restarted")]
    assert_all_is_well(kinds, own_cluster, tmp_path)


@pytest.mark.slow
def test_nor_does_any_beside_restarts_of_the_control_plane(tmp_path):
    with throwaway_cluster() as cluster:
        assert_all_is_well(list(FAULTS), cluster, tmp_path)


def play(plan, cluster, directory):
    return Play(plan, cluster, directory).run()


def assert_all_is_well(kinds, cluster, directory):
    # This seed starts the long freezes early, and the outage, which holds up all else, last.
    summary = play(Round("206", calls=200, faults=len(kinds), kinds=kinds), cluster, directory)
    assert summary.violations == []
    assert set(summary.faults) == set(kinds)
    assert summary.never_occurred(kinds) == []
    assert summary.figures["calls"] >= 200
    assert summary.figures["acts"] == summary.figures["calls"]
    assert summary.figures["doubts_settled_by_evidence"] == summary.figures["doubts"] > 0
    assert summary.figures["doubts_freed_after_a_kill"] > 0
    assert summary.figures["sends_after_a_lapse"] > 0
    assert summary.figures["long_calls"] > 0
    assert summary.figures["background_calls"] > 0
    assert summary.figures["proxy_replays"] > 0
    assert summary.figures["proxy_sends_that_met_a_fault"] > summary.faults_of_proxies > 0


@pytest.mark.slow
def test_the_checker_fails_a_build_that_takes_a_silent_worker_for_gone(own_cluster, tmp_path):
    plan = Round("1", 20, 1, Build.SILENT_IS_GONE, kinds=["worker-frozen-then-sends"])
    summary = play(plan, own_cluster, tmp_path)
    rules = {"acted_twice", "failed_but_acted", "failed_while_its_worker_lived"}
    assert rules <= {violation.rule for violation in summary.violations}


@pytest.mark.slow
def test_the_checker_fails_a_verifier_that_trusts_one_reply(own_cluster, tmp_path):
    kinds = ["provider-pages", "provider-answers-in-part"]
    summary = play(Round("1", 20, 2, Build.TRUSTS_ONE_REPLY, kinds), own_cluster, tmp_path)
    assert len({found.key for found in summary.violations if found.rule == "acted_twice"}) >= 2


@pytest.mark.slow
def test_the_checker_fails_a_build_that_never_renews(own_cluster, tmp_path):
    plan = Round("1", calls=1000, faults=0, build=Build.NEVER_RENEWS)
    summary = play(plan, own_cluster, tmp_path)
    assert "lease_lost_without_a_fault" in {violation.rule for violation in summary.violations}
    assert summary.figures["long_calls_sent_on_a_renewal"] == 0


@pytest.mark.slow
def test_the_checker_fails_a_build_that_trusts_its_own_clock(own_cluster, tmp_path):
    plan = Round("1", 400, 8, Build.TRUSTS_ITS_CLOCK, kinds=["worker-clock-skewed"])
    summary = play(plan, own_cluster, tmp_path)
    assert "started_after_its_lease" in {violation.rule for violation in summary.violations}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "kind", "rule"),
    [
        (Build.PROXY_IGNORES_ITS_LEASE, "proxy-frozen-before-sending", "started_after_its_lease"),
        (Build.PROXY_STOPS_AT_ONCE, "proxy-terminated", "history_not_whole"),
    ],
)
def test_the_checker_fails_a_proxy_that_mishandles_a_signal(
    own_cluster, tmp_path, build, kind, rule
):
    summary = play(Round("1", 20, 2, build, [kind]), own_cluster, tmp_path)
    assert rule in {violation.rule for violation in summary.violations}


def test_the_library_reads_no_wall_clock_that_the_skew_misses():
    other_clocks = re.compile(
        r"\bdate(time)?\.(now|utcnow|today)\b|\btime\.(time_ns|gmtime|localtime|strftime)\b"
        r"|CLOCK_REALTIME|from time import"
    )
    package = Path(kubeffect.__file__).parent
    layers = ("api", "client", "core", "engine", "store")
    sources = [path for layer in layers for path in (package / layer).rglob("*.py")]
    sources.remove(package / "store/memory.py")  # The test ledger, which is its own server.
    assert any("time.time()" in path.read_text() for path in sources)
    # That one compares the node's clock with the kubelet's word, and never with a lease.
    found = [path.name for path in sources if other_clocks.search(path.read_text())]
    assert found == ["processes.py"]


def shares(faults):
    return {kind: share for kind, (_, share) in faults.items()}


def test_a_long_run_has_each_slow_fault_several_times():
    kinds = [kind for _, kind in schedule("1", 1_000_000, 2000, shares(ROW_FAULTS))]
    assert (len(kinds), set(kinds)) == (2000, set(ROW_FAULTS))
    assert kinds.count("lagging-replica-promoted") == kinds.count("cluster-lost") == 4


def test_a_proxys_caller_imports_nothing_of_kubeffect():
    program = "import sys, chaos.proxy.caller; sys.exit('kubeffect' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], check=True)


def test_a_seed_gives_one_schedule():
    first, same, other = (schedule(seed, 1000, 100, shares(FAULTS)) for seed in "aab")
    assert first == same != other
    assert len(first) == 100


@pytest.mark.slow
def test_the_command_adds_up_its_rounds_and_fails_on_a_violation(tmp_path):
    options = "--build plain-retry --only provider-reply-dropped --calls 40 --faults 3"
    command = [sys.executable, "-m", "chaos", *options.split(), "--round-calls", "20"]
    done = subprocess.run(
        [*command, "--out", tmp_path], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (done.returncode, summary["rounds"], summary["faults"]) == (1, 2, 3)
    assert "acted_twice" in done.stdout
