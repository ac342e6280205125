"""`kubeffect seed`, against the real API server and operator."""

import csv
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import kubeffect
from kubeffect.cli import output
from kubeffect.core.effects.keys import effect_name
from kubeffect.services.seed import write
from tests.docs.pages import read
from tests.support.waiting import eventually


@pytest.fixture
def refund(shop, provider, key):
    def refund(amount=5, before=lambda: None, action="refund"):
        def send(payment, amount):
            before()
            return provider.send(payment, amount=amount)

        return shop.ledger().call(action, send, key=key, args=(key, amount))

    return refund


def decline():
    raise kubeffect.NotExecuted("declined")


def time_out():
    raise TimeoutError


def test_a_seeded_key_replays_for_any_arguments(shop, seed, refund, provider, key):
    done = seed(f"refund,{key},re_1\n")

    assert (done.exit_code, done.stdout) == (0, f"1 key in {shop.name}: 1 created.\n")
    assert (refund(5), refund(6)) == ("re_1", "re_1")
    assert provider.writes == []
    [entry] = shop.status(key)["history"]
    assert (entry["source"], entry["reason"]) == ("Restore", "Seeded")
    assert entry["by"] == shop.user("restorer")


def test_a_key_that_was_seeded_with_no_result_does_not_run(seed, refund, provider, key):
    seed(f"refund,{key}\n")

    with pytest.raises(kubeffect.AlreadyCommitted):
        refund()
    assert provider.writes == []


def test_a_missing_result_can_be_filled_in_on_the_sheet(shop, seed, refund, provider, key):
    seed(f"refund,{key}\n")
    listed = csv.DictReader(shop.kubeffect("list", "--all", "-o", "csv").stdout.splitlines())
    [row] = (each for each in listed if each["key"] == key)
    row |= {"outcome": "committed", "reason": "in the export", "result": "re_1"}
    sheet = f"{','.join(row)}\n{','.join(row.values())}\n"

    shop.kubeffect("resolve", "-f", "-", role="resolver", stdin=sheet)

    assert {"result", "permanent"} <= set(listed.fieldnames)
    assert (refund(), provider.writes) == ("re_1", [])


def test_a_result_in_another_order_is_not_called_another(seed, key):
    seed(f'refund,{key},"{{""a"":1,""b"":2}}"\n')

    assert seed(f'refund,{key},"{{""b"": 2, ""a"": 1}}"\n').stderr == ""


def test_a_second_run_writes_only_what_the_first_did_not(shop, seed, key):
    seed(f"refund,{key},re_1\n")
    before = shop.effect(key)

    done = seed(f"refund,{key},re_1\nrefund,{key}-2,re_2\n")

    assert "1 created, 1 unchanged." in done.stdout
    assert shop.effect(key) == before


def test_a_dry_run_says_what_would_happen_and_writes_nothing(shop, seed, refund, key):
    with pytest.raises(kubeffect.NotExecuted):
        refund(before=decline)

    done = seed(f"refund,{key}\nrefund,{key}-2\n", "--dry-run")

    assert "1 created, 1 in conflict (dry run: nothing was written)" in done.stdout
    assert (shop.status(key)["state"], shop.effect(f"{key}-2")) == ("FAILED", None)


def test_a_bad_row_is_named_before_any_row_is_written(shop, seed, key):
    done = seed(f"refund,{key}\n\nrefnud,{key}-2\n")

    assert done.exit_code == 1
    assert "line 4: " in done.stderr
    assert "No EffectPolicy allows the action refnud" in done.stderr
    assert shop.effect(key) is None


def test_work_can_be_seeded_before_its_policy_is_applied(shop, seed, refund, provider, key):
    assert seed(f"later,{key},re_1\n", "--without-policy").exit_code == 0
    shop.policy("later", actions=["later"])

    assert (refund(action="later"), provider.writes) == ("re_1", [])


def test_a_dry_run_shows_each_action_so_that_a_wrong_one_stands_out(seed):
    done = seed("refund,r:2,re_2\nrefund,r:1\nmail,1234.0\n", "--dry-run", "--exact-keys")

    assert [line.split() for line in done.stdout.splitlines()[:3]] == [
        ["ACTION", "POLICY", "KEYS", "NO-RESULT", "EXAMPLE"],
        ["mail", "default", "1", "1", "1234.0"],
        ["refund", "default", "2", "1", "r:1"],
    ]


def test_a_log_gets_progress_too(seed, monkeypatch):
    monkeypatch.setattr(output, "_ITEMS_PER_LINE", 2)

    done = seed("".join(f"refund,r:{n}\n" for n in range(5)), "--dry-run")

    assert done.stderr == "Seeding: 2 of 5\nSeeding: 4 of 5\n"


def test_neither_seed_nor_resolve_promises_protection_under_observe(shop, seed, key):
    shop.policy("watching", actions=["watched"], mode="Observe")

    seeded = seed(f"watched,{key}\n")
    shown = shop.kubeffect("show", key)
    flags = ("--committed", "--result", "1", "--reason", "in the export")
    resolved = shop.kubeffect("resolve", key, *flags, role="resolver")

    assert "The policy watching has `mode: Observe`" in seeded.stderr
    assert "none is stored" in shown.stdout
    assert "every retry runs" in resolved.stdout


def test_an_empty_file_is_no_error(seed):
    done = seed("", header="")

    assert done.exit_code == 0
    assert "The file has no row" in done.stderr


def test_the_examples_in_the_manual_are_seeded(shop, seed):
    shop.policy("manual", actions=["shop.charge", "shop.receipt"])
    section = read("docs/reference/formats.md").split("## Seed files")[1]
    as_csv, as_json = (block.split("\n", 1)[1] for block in section.split("```")[1:4:2])

    assert "3 created" in seed(as_csv, header="").stdout
    assert seed(as_json, header="").stdout.endswith(": 1 unchanged.\n")


def test_it_needs_the_verb_restore(shop, seed, key):
    done = seed(f"refund,{key}\n", role="executor")

    assert done.exit_code != 0
    assert "kubeffect-restorer" in done.stderr
    assert shop.effect(key) is None


@pytest.mark.parametrize("ending", [decline, time_out])
def test_after_a_conflict_a_persons_commit_replays_the_seed(
    shop, seed, refund, provider, key, ending
):
    with pytest.raises((kubeffect.NotExecuted, TimeoutError)):
        refund(before=ending)

    runs = [seed(f"refund,{key},re_1\n") for _ in range(2)]

    assert all(f"line 2: {key}: Conflict" in done.stdout for done in runs)
    with pytest.raises(kubeffect.AmbiguousEffect, match="A seed says"):
        refund()
    assert shop.resolve(key, "COMMITTED", seen=3)["state"] == "COMMITTED"
    assert (refund(5), refund(6)) == ("re_1", "re_1")
    assert "1 unchanged" in seed(f"refund,{key},re_1\n").stdout
    assert provider.writes == []


def test_a_request_that_is_seeded_can_no_longer_start(shop, seed, refund, provider, key):
    shop.policy("held", actions=["held"], rules=[{"decision": "RequireApproval"}])
    with pytest.raises(kubeffect.ApprovalRequired):
        refund(action="held")

    seed(f"held,{key},re_1\n")

    assert shop.status(key)["attention"] == "Conflict"
    shop.resolve(key, "COMMITTED", seen=2)
    assert refund(6, action="held") == "re_1"
    assert provider.writes == []


def test_a_call_that_is_about_to_commit_is_waited_for(shop, seed, refund, proxy, key):
    seeding = []

    def seed_meanwhile():
        seeding.append(pool.submit(seed, f"refund,{key}\n", via=proxy))
        eventually(lambda: sum(effect_name(key) in each.path for each in proxy.requests) > 1)

    with ThreadPoolExecutor() as pool:
        refund(before=seed_meanwhile)

    assert "1 unchanged" in seeding[0].result().stdout
    assert "attention" not in shop.status(key)


def test_a_running_attempt_that_is_declined_does_not_free_a_seeded_key(
    seed, refund, provider, key, monkeypatch
):
    monkeypatch.setattr(write, "WAIT_FOR_A_CALL", timedelta(milliseconds=100))

    def seed_then_decline():
        seed(f"refund,{key},re_1\n")
        decline()

    with pytest.raises((kubeffect.NotExecuted, kubeffect.AmbiguousEffect)):
        refund(before=seed_then_decline)

    with pytest.raises(kubeffect.AmbiguousEffect):
        refund()
    assert provider.writes == []


def test_a_seed_that_a_person_overruled_is_not_raised_again(shop, seed, refund, provider, key):
    with pytest.raises(kubeffect.NotExecuted):
        refund(before=decline)
    seed(f"refund,{key},re_1\n")
    shop.resolve(key, "FAILED", seen=3)

    assert "1 overruled" in seed(f"refund,{key},re_1\n").stdout
    refund()
    assert provider.count(key) == 1


def test_a_committed_key_keeps_its_own_result_and_arguments(seed, refund, key):
    result = refund()

    done = seed(f"refund,{key},other\n")

    assert "keep another result than the file's: 1, such as on line 2" in done.stderr
    assert refund() == result
    with pytest.raises(kubeffect.ArgumentsMismatch):
        refund(6)


def test_a_key_of_another_action_is_named_and_the_rest_is_seeded(shop, seed, refund, key):
    refund()

    done = seed(f"mail,{key}\nmail,{key}-2\n")

    assert done.exit_code == 1
    assert f"line 2: {key}: not seeded: the key belongs to the action refund" in done.stdout
    assert shop.status(f"{key}-2")["state"] == "COMMITTED"


def test_a_result_is_not_stored_against_its_policy(shop, seed, key):
    shop.policy("secret", actions=["token"], storeResult=False)

    done = seed(f"token,{key},hunter2\n")

    assert "results are left out" in done.stderr
    assert shop.status(key)["state"] == "COMMITTED"
    assert "hunter2" not in str(shop.effect(key)) + done.output
