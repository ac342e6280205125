"""`resolve -f`, as a subprocess, and the runbook's outage."""

import json
import os
import re
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubeffect.core.effects.keys import effect_name
from tests.docs.pages import blocks, read, section
from tests.operator.shop import Shop
from tests.settling.commands import at_a_terminal, filled_in, run


def saved(shop, path, decide):
    listed = run(shop, "list", "--action", shop.name, "-o", "csv").stdout
    path.write_bytes(filled_in(listed, decide))
    return str(path)


def lines(outcome, *keys):
    rows = ({"key": key, "attempt": 1, "outcome": outcome, "reason": "looked"} for key in keys)
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def test_awkward_keys_and_reasons_survive_a_spreadsheet(shop, tmp_path):
    keys = [shop.doubt(key) for key in ("=1+1", "\x1b[2J[red]", 'a\nb;"c', "'x\\n", "007")]
    reason = '=A1; "C:\\new"\nnext'
    path = saved(shop, tmp_path / "doubts.csv", lambda _: ("Committed", reason))
    (tmp_path / "doubts.csv").write_bytes(
        (tmp_path / "doubts.csv").read_bytes().replace(b";007;", b";7;")
    )

    assert run(shop, "resolve", "-f", path).stdout == "Rows: 5 recorded.\n"

    assert [shop.space.status(key)["history"][-1]["message"] for key in keys] == [reason] * 5


def test_rows_that_have_moved_on_are_skipped_and_named_and_a_second_run_is_safe(shop, tmp_path):
    plain, checked, found, disputed, unsure = keys = [shop.doubt(acted=False) for _ in range(5)]
    shop.space.resolve(disputed, "FAILED")
    shop.space.resolve(disputed, "COMMITTED")
    path = saved(
        shop,
        tmp_path / "doubts.csv",
        lambda row: ("unknown" if row["key"] == unsure else "failed", "not in the export"),
    )
    assert shop.space.reconcile(checked)["reason"] == "AbsentSoFar"
    shop.space.resolve(found, "COMMITTED")
    before = [shop.space.effect(key) for key in keys]

    dry_run = run(shop, "resolve", "-f", path, "--dry-run")
    declined, question, _ = at_a_terminal(shop, "resolve", "-f", path, answer="n")

    assert f"{effect_name(plain)} FAILED to be recorded" in dry_run.stdout
    assert (declined, "1 AMBIGUOUS, 2 FAILED" in question) == (1, True)
    assert [shop.space.effect(key) for key in keys] == before

    done = run(shop, "resolve", "-f", path, "--yes")

    assert done.returncode == 1
    assert f"{effect_name(found)} FAILED skipped: it is already COMMITTED" in done.stdout
    assert f"{effect_name(disputed)} FAILED skipped: it has a Conflict" in done.stdout
    assert "Rows: 3 recorded, 2 skipped." in done.stdout

    shop.doubt(plain)
    before = [shop.space.effect(key) for key in keys]
    again = run(shop, "resolve", "-f", path, "--yes")

    assert f"{effect_name(plain)} FAILED skipped: the latest attempt is 2" in again.stdout
    assert "Rows: 2 already so, 3 skipped." in again.stdout
    assert [shop.space.effect(key) for key in keys] == before
    shop.assert_refused(plain)


def test_a_row_never_settles_another_effect_of_the_same_name(shop, tmp_path):
    key = shop.doubt(acted=False)
    path = saved(shop, tmp_path / "doubts.csv", lambda _: ("failed", "not in the export"))
    shop.space.resolve(key, "FAILED")
    shop.space.admin.request("DELETE", shop.space.path("effects", effect_name(key)))
    shop.doubt(key)

    done = run(shop, "resolve", "-f", path, "--yes", "-A")

    assert (done.returncode, "deleted and made again" in done.stdout) == (1, True)
    shop.assert_refused(key)


def test_a_sheet_asks_before_it_replaces_a_result(shop, tmp_path):
    key, path = shop.committed(), tmp_path / "rows.jsonl"
    path.write_text(lines("committed", key).replace("}", ', "result": "other"}'))
    before = shop.space.effect(key)

    code, shown, _ = at_a_terminal(shop, "resolve", "-f", str(path), answer="n")

    assert "Stored results that this replaces: 1." in shown
    assert (code, shop.space.effect(key)) == (1, before)


def test_fates_print_as_data_and_a_result_that_cannot_be_stored_is_not_called_recorded(shop):
    late, due = shop.committed(), shop.doubt()
    shop.policy(storeResult=False)
    rows = lines("committed", late, due).replace("}", ', "result": 1}')

    fates = json.loads(run(shop, "resolve", "-f", "-", "-o", "json", stdin=rows).stdout)
    names = run(shop, "resolve", "-f", "-", "-o", "name", stdin=rows).stdout

    assert [(each["line"], each["fate"]) for each in fates] == [(1, "skipped"), (2, "recorded")]
    assert names == f"effect.kubeffect.io/{effect_name(due)}\n"


@pytest.mark.slow
def test_one_bad_row_or_a_missing_right_stops_the_whole_file(unserved_shop):
    shop, key = unserved_shop, unserved_shop.doubt()
    good = lines("failed", key)

    typo = run(shop, "resolve", "-f", "-", stdin=good + lines("faild", "other"))
    viewer = run(shop, "resolve", "-f", "-", "--dry-run", stdin=good, role="viewer")

    assert "line 2: the outcome 'faild'" in typo.stderr
    assert "--clusterrole=kubeffect-resolver" in viewer.stderr
    assert "resolution" not in shop.space.effect(key)["spec"]

    waiting = run(shop, "resolve", "-f", "-", "--timeout", "1s", stdin=good)

    assert (typo.returncode, viewer.returncode, waiting.returncode) == (1, 1, 1)
    assert "Rows: 1 not recorded yet." in waiting.stdout
    assert "The operator has not answered" in waiting.stderr


@pytest.mark.parametrize(
    ("refunds", "emails"),
    [(2, 18), pytest.param(50, 450, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])],
)
def test_the_runbook_clears_an_outage_in_five_commands(space, provider, tmp_path, refunds, emails):
    space.start_operator()
    verified, unverified = Shop(space, provider), Shop(space, provider)
    verified.name, unverified.name = "payments.refund", "email.send"
    verified.verifier()
    verified.policy()
    unverified.policy(verification={"minStrength": "PersistedState"})
    calls = [(verified, f"refund-{n}") for n in range(refunds)]
    calls += [(unverified, f"email-{n}") for n in range(emails)]
    provider.rejections.update({key: "declined" for _, key in calls[1::2]})
    with ThreadPoolExecutor(8) as pool:
        list(
            pool.map(lambda n: calls[n][0].doubt(calls[n][1], acted=n % 2 == 0), range(len(calls)))
        )
    steps = section(read("docs/guides/doubts.md"), "After an outage")
    commands = "".join(blocks(steps, "sh")).splitlines()
    assert [command.split()[0] for command in commands] == ["kubeffect"] * 5

    def type_in(command):
        path = f"PATH={sysconfig.get_path('scripts')}{os.pathsep}{os.defpath}"
        where = ("-C", tmp_path, path, f"NAMESPACE={space.name}")
        return space.run("env", *where, "bash", "-c", command, role="resolver").stdout

    def look_in_the_providers_log(row):
        return ("Committed", "in the log") if provider.count(row["key"]) else ("Failed", "absent")

    summary, verdicts, _ = map(type_in, commands[:3])
    sheet = tmp_path / "doubts.csv"
    sheet.write_bytes(filled_in(sheet.read_text(), look_in_the_providers_log))
    dry_run, recorded = map(type_in, commands[3:])

    assert re.search(rf"email\.send.*\b{emails}\b", summary)
    assert verdicts.count("confirmed") == verdicts.count("refuted") == refunds / 2
    assert dry_run.count("to be recorded\n") == emails
    assert recorded == f"Rows: {emails} recorded.\n"
    assert run(verified, "list", "-o", "name").stdout == ""
    assert len(provider.writes) == len(calls) / 2
    for shop, key in calls[1::2]:
        shop.call(key)
    assert sorted(write["payment"] for write in provider.writes) == sorted(key for _, key in calls)
