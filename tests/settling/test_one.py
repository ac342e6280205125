"""`reconcile` and `resolve KEY`, as subprocesses."""

import json

import pytest

import kubeffect
from kubeffect.core.effects.keys import effect_name
from tests.settling.commands import at_a_terminal, run

FAILED = ("--failed", "--reason", "not in the ledger")


def test_reconcile_prints_the_verdict_of_each_that_the_filter_matches(shop):
    acted, absent, settled = shop.doubt(), shop.doubt(acted=False), shop.committed()

    done = run(shop, "reconcile", "--action", shop.name, "-o", "wide")

    assert done.returncode == 0
    assert sorted(line.split()[:4] for line in done.stdout.splitlines()[1:]) == sorted(
        [
            [acted, "confirmed", "Present", "COMMITTED"],
            [absent, "indeterminate", "AbsentSoFar", "AMBIGUOUS"],
        ]
    )
    assert [len(shop.reads(key)) for key in (acted, absent, settled)] == [1, 1, 0]
    assert len(shop.provider.writes) == 2
    assert effect_name(acted) in done.stdout


def test_reconcile_says_why_a_request_was_declined(shop):
    shop.policy(verification={"minStrength": "PersistedState"})

    done = run(shop, "reconcile", shop.doubt(), "-o", "json")

    assert done.returncode == 1
    assert "names no verifier" in done.stderr
    assert json.loads(done.stdout)["status"]["lastHandledReconcile"]["reason"] == "NoVerifier"


def test_many_declined_requests_get_no_command_that_settles_just_one(shop):
    shop.policy(verification={"minStrength": "PersistedState"})
    names = [effect_name(shop.doubt()) for _ in range(2)]

    done = run(shop, "reconcile", "--action", shop.name)

    assert done.returncode == 1
    assert "names no verifier" in done.stderr
    assert "resolve -f" in done.stderr
    assert not any(name in done.stderr for name in names)


def test_a_committed_result_is_replayed_and_its_reason_stays_text(shop):
    key, reason = shop.doubt(), "=1+1 \x1b[2J[red]\nline"
    command = ("resolve", key, "--committed", "--reason", reason, "--result", '{"id": "re_9"}')

    assert run(shop, *command).returncode == 0
    again = run(shop, *command)

    assert again.returncode == 0
    assert r"=1+1 \x1b[2J[red]\nline" in again.stderr
    entry = shop.space.status(key)["history"][-1]
    assert (entry["by"], entry["message"]) == (shop.space.user("resolver"), reason)
    assert shop.call(key) == {"id": "re_9"}
    assert shop.provider.count(key) == 1


def test_failed_without_a_terminal_says_that_the_call_may_run_again(shop):
    key = shop.doubt(acted=False)
    first = shop.space.effect(key)["spec"]["attempt"]["idempotencyKey"]

    done = run(shop, "resolve", effect_name(key), *FAILED, "--new-idempotency-key")

    assert "may now run again" in done.stdout
    assert shop.provider.count(key) == 0
    shop.call(key)
    assert shop.provider.count(key) == 1
    assert shop.space.effect(key)["spec"]["attempt"]["idempotencyKey"] != first


def test_a_stored_result_is_replaced_only_after_a_question(shop):
    key = shop.committed()
    old = shop.space.status(key)["result"]
    correct = (
        "resolve",
        key,
        "--committed",
        "--reason",
        "a wrong id",
        "--result",
        '{"id": "re_9"}',
    )

    code, shown, _ = at_a_terminal(shop, *correct, answer="y")

    assert (code, f"Its result is no longer {old}" in shown) == (0, True)
    assert (shop.call(key), shop.provider.count(key)) == ({"id": "re_9"}, 1)


def test_a_failed_effect_is_refused_for_good(shop):
    key = shop.doubt(acted=False)
    shop.space.resolve(key, "FAILED")

    done = run(shop, "resolve", key, *FAILED, "--permanent", "--new-idempotency-key")

    assert (done.returncode, "never tried again" in done.stdout) == (0, True)
    with pytest.raises(kubeffect.PolicyDenied, match="not in the ledger"):
        shop.call(key)
    assert shop.provider.count(key) == 0


def test_it_is_no_failure_that_another_says_the_same_during_the_question(shop):
    key = shop.doubt(acted=False)

    code, _, rest = at_a_terminal(
        shop,
        "resolve",
        key,
        *FAILED,
        answer="y",
        meanwhile=lambda: shop.space.resolve(key, "FAILED"),
    )

    assert (code, "It has become FAILED meanwhile" in rest) == (0, True)
    assert len(shop.said(key, "Resolution")) == 1


def test_failed_asks_first_on_a_terminal(shop):
    key = shop.doubt()

    code, shown, _ = at_a_terminal(shop, "resolve", key, *FAILED, answer="")

    assert code == 1
    assert "may now run again" in shown
    shop.assert_refused(key)


def test_evidence_that_arrives_during_the_question_is_not_overruled(shop):
    key = shop.doubt()
    shop.verifier(strength="PersistedState")
    shop.policy(verification={"verifier": shop.name, "minStrength": "IndependentSystem"})

    code, _, rest = at_a_terminal(
        shop, "resolve", key, *FAILED, answer="y", meanwhile=lambda: shop.space.reconcile(key)
    )

    assert code == 1
    assert "its history has gained TooWeak" in rest
    shop.assert_refused(key)


def test_a_conflict_is_cleared_only_by_someone_who_was_shown_its_history(shop):
    key = shop.doubt()
    shop.space.resolve(key, "FAILED")
    found = ("resolve", key, "--committed", "--reason", "re_1 after all")

    rejected = run(shop, *found)
    unseen = run(shop, "resolve", key, *FAILED, "--yes")
    stale = run(shop, "resolve", key, *FAILED, "--seen", "3")

    assert (rejected.returncode, unseen.returncode, stale.returncode) == (1, 1, 1)
    assert "rejected: AlreadySettled" in rejected.stderr
    assert "--seen 4" in unseen.stderr
    assert shop.state(key) == ("AMBIGUOUS", "Conflict")

    code, shown, _ = at_a_terminal(shop, *found, answer="y")

    assert code == 0
    assert "took effect after all: re_1 after all" in shown
    assert shop.state(key) == ("COMMITTED", None)


@pytest.mark.slow
def test_a_live_lease_a_dry_run_and_a_viewer_write_nothing(unserved_shop):
    shop, key = unserved_shop, unserved_shop.doubt()
    before = shop.space.effect(key)

    with shop.paused() as running:
        assert "live lease" in run(shop, "resolve", running, *FAILED).stderr
    assert run(shop, "resolve", key, *FAILED, "--dry-run").returncode == 0
    assert run(shop, "resolve", key, *FAILED, "--committed").returncode == 2
    for command in (("resolve", key, *FAILED), ("reconcile", key)):
        refused = run(shop, *command, role="viewer")
        assert refused.returncode == 1
        assert "--clusterrole=kubeffect-resolver" in refused.stderr

    assert shop.space.effect(key) == before


@pytest.mark.slow
def test_with_the_operator_down_they_say_so_and_a_second_run_writes_nothing(unserved_shop):
    shop, key = unserved_shop, unserved_shop.doubt()

    for command in (("reconcile", key), ("resolve", key, "--unknown", "--reason", "no logs")):
        first = run(shop, *command, "--timeout", "1s")
        written = shop.space.effect(key)
        second = run(shop, *command, "--timeout", "0s")

        assert (first.returncode, second.returncode) == (1, 1)
        assert "The operator has not answered" in first.stderr
        assert shop.space.effect(key) == written

    other = run(shop, "resolve", key, *FAILED, role="resolver-2")
    assert "waits for the operator" in other.stderr
    assert shop.space.effect(key)["spec"]["resolution"]["outcome"] == "AMBIGUOUS"


def suggested(shop, key):
    line = next(line for line in run(shop, "show", key).stdout.splitlines() if "--failed" in line)
    words = line[line.index(" resolve ") : line.index("<")].split()
    return [*words, "not in the ledger", "--yes"]


@pytest.mark.slow
def test_the_command_that_show_offers_yields_to_later_evidence_but_not_to_an_empty_check(shop):
    found, absent = shop.doubt(), shop.doubt(acted=False)
    for_found, for_absent = suggested(shop, found), suggested(shop, absent)
    assert shop.space.reconcile(absent)["reason"] == "AbsentSoFar"
    shop.verifier(strength="PersistedState")
    shop.policy(verification={"verifier": shop.name, "minStrength": "IndependentSystem"})
    assert shop.space.reconcile(found)["reason"] == "TooWeak"

    assert "its history has gained TooWeak" in run(shop, *for_found).stderr
    assert run(shop, *for_absent).returncode == 0

    shop.assert_refused(found)
    assert shop.state(absent) == ("FAILED", None)
