"""What people say of a row goes through its mirror, and they are told what became of it."""

import csv
import io
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

import kubeffect
from kubeffect.cli import main
from kubeffect.core.effects.keys import effect_name
from kubeffect.services import bulk, delivery
from kubeffect.store.postgres import admin
from tests.operator.shop import Shop
from tests.support.waiting import eventually

pytestmark = pytest.mark.stores("postgres")

ASKS = {"rules": [{"decision": "RequireApproval"}]}


@pytest.fixture
def shop(served, provider):
    return Shop(served, provider)


def request(shop):
    shop.policy(**ASKS)
    with pytest.raises(kubeffect.ApprovalRequired):
        shop.call(key := shop.key())
    return key


def without_url(space, role, *arguments):
    environment = space.environment(role) | {"KUBEFFECT_DATABASE_URL": ""}
    command = [sys.executable, "-m", "kubeffect", *arguments]
    return subprocess.run(command, env=environment, input="", capture_output=True, text=True)


def test_a_resolution_has_the_clusters_name_whatever_the_database_role_may_do(shop):
    space, key = shop.space, shop.doubt()
    ledger = space.ledger("resolver", database=space.url(None))

    record = ledger.resolve(ledger.get(key), "COMMITTED", reason="seen", result="re_1")

    assert record.resource["metadata"]["uid"] == space.effect(key)["metadata"]["uid"]
    assert "mirror" not in record.resource["spec"]
    assert space.status(key)["history"][-1]["by"] == space.user("resolver")
    assert (shop.call(key), shop.provider.count(key)) == ("re_1", 1)
    shop.ledger.acknowledge(record)
    assert shop.ledger.ready(shop.name) == []


def test_the_databases_owner_cannot_resolve_without_the_role_in_the_cluster(shop):
    key = shop.doubt()
    ledger = shop.space.ledger("executor", database=shop.space.url(None))

    with pytest.raises(kubeffect.LedgerUnavailable, match="kubeffect-resolver"):
        ledger.resolve(key, "FAILED", reason="a guess")

    shop.assert_refused(key)


def test_a_row_that_has_no_mirror_is_given_one_for_the_command(shop):
    space, key = shop.space, shop.committed()
    assert space.mirror(key) is None

    said = ("--committed", "--result", '"better"', "--reason", "corrected", "-o", "json")
    done = space.kubeffect("resolve", key, *said, role="resolver")

    assert json.loads(done.stdout)["metadata"]["uid"] == space.effect(key)["metadata"]["uid"]
    assert (shop.call(key), shop.provider.count(key)) == ("better", 1)


def test_a_file_is_resolved_in_chunks(shop, monkeypatch, tmp_path):
    space, keys = shop.space, [shop.doubt() for _ in range(3)] + [shop.committed()]
    listed = space.kubeffect("list", "--all", "--action", shop.name, "-o", "csv", role="resolver")
    rows = [
        row | {"outcome": "committed", "reason": "statement", "result": '"paid"'}
        for row in csv.DictReader(io.StringIO(listed.stdout))
    ]
    with (sheet := tmp_path / "sheet.csv").open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    monkeypatch.setattr(delivery, "PART_SIZE", 3)

    done = CliRunner().invoke(
        main, ["resolve", "-f", str(sheet)], env=space.environment("resolver")
    )

    assert (done.exit_code, done.stdout) == (0, "Rows: 4 recorded.\n"), done.output
    assert [(shop.call(key), shop.provider.count(key)) for key in keys] == [("paid", 1)] * 4


@pytest.mark.parametrize("moment", ["before the write", "before the answer is read"])
def test_a_mirror_that_is_deleted_meanwhile_is_no_deleted_record(shop, monkeypatch, moment):
    space, key, write, deleted = shop.space, shop.committed(), bulk._write, []

    def delete():
        eventually(lambda: "resolution" not in space.mirror(key)["spec"])
        deleted.append(space.admin.request("DELETE", space.path("effects", effect_name(key))))

    def write_beside_a_deletion(*arguments):
        if not deleted and moment == "before the write":
            delete()
        written = write(*arguments)
        if not deleted:
            delete()
        return written

    monkeypatch.setattr(bulk, "_write", write_beside_a_deletion)

    record = space.ledger("resolver").resolve(key, "COMMITTED", reason="seen", result="new")

    assert (record.result, len(deleted)) == ("new", 1)
    assert shop.said(key, "Resolution") == ["ResultCorrected"]


def test_an_approval_counts_by_the_time_that_the_command_ends(shop):
    key = request(shop)

    done = shop.space.kubeffect("approve", key, role="approver")

    assert "It runs when its caller comes back" in done.stdout
    shop.call(key)
    assert shop.provider.count(key) == 1


@pytest.mark.parametrize(("has_url", "by_record"), [(True, False), (False, False), (False, True)])
def test_a_denial_has_ended_the_request_when_it_returns(shop, has_url, by_record):
    key = request(shop)
    eventually(lambda: shop.space.mirror(key))
    ledger = shop.space.ledger("approver", **{} if has_url else {"database": ""})

    record = ledger.deny(shop.ledger.get(key) if by_record else key, reason="no")

    assert record.state == "FAILED"
    assert record.resource["metadata"]["uid"] == shop.space.effect(key)["metadata"]["uid"]
    with pytest.raises(kubeffect.PolicyDenied, match="denied this call"):
        shop.call(key)
    assert shop.provider.count(key) == 0


@pytest.mark.parametrize("role", ["resolver", "executor"])
def test_a_check_is_asked_on_the_row_only_by_a_role_that_may(shop, role, tmp_path):
    space, key = shop.space, shop.doubt()
    kubeconfig = space.kubeconfig(role) if role == "resolver" else tmp_path / "none"
    ledger = kubeffect.Ledger(namespace=space.name, kubeconfig=kubeconfig, database=space.url(role))

    assert ledger.reconcile(key).state == "COMMITTED"
    assert (len(shop.reads(key)), shop.provider.count(key)) == (1, 1)


def test_without_the_url_a_mirror_is_resolved_and_a_row_is_not_called_unknown(shop):
    space, lost, done = shop.space, shop.doubt(), shop.committed()
    eventually(lambda: space.mirror(lost))
    said = ("--committed", "--result", '"seen"', "--reason", "seen")

    resolved = without_url(space, "resolver", "resolve", lost, *said)
    unseen = without_url(space, "resolver", "resolve", done, *said)

    assert (resolved.returncode, "This is a mirror" in resolved.stderr) == (0, True), resolved
    assert (shop.call(lost), shop.provider.count(lost)) == ("seen", 1)
    assert (unseen.returncode, "KUBEFFECT_DATABASE_URL" in unseen.stderr) == (1, True)
    assert "No Effect" not in unseen.stderr


def test_without_the_url_a_line_with_the_key_of_an_unseen_row_is_skipped(shop, tmp_path):
    space, lost, done = shop.space, shop.doubt(), shop.committed()
    eventually(lambda: space.mirror(lost))
    line = {"name": effect_name(lost), "key": done, "attempt": 1, "outcome": "failed"}
    (sheet := tmp_path / "shifted.jsonl").write_text(json.dumps(line | {"reason": "statement"}))
    environment = space.environment("resolver") | {"KUBEFFECT_DATABASE_URL": ""}

    ended = CliRunner().invoke(main, ["resolve", "-f", str(sheet)], env=environment)

    assert (ended.exit_code, "Rows: 1 skipped" in ended.stdout) == (1, True), ended.output
    shop.assert_refused(lost)


def test_a_request_for_a_check_that_is_withdrawn_ends_as_unanswered(rows, provider):
    shop = Shop(rows, provider)
    key = shop.doubt()
    with ThreadPoolExecutor() as pool:
        asked = pool.submit(shop.ledger.reconcile, key)
        eventually(lambda: rows.effect(key)["metadata"].get("annotations"))
        rows.overwrite(key, {"metadata": {"annotations": None}}, "executor")

        with pytest.raises(kubeffect.OperatorTimeout):
            asked.result()


def test_words_wait_for_a_stopped_operator_and_each_is_told_its_own_end(rows, provider):
    shop, operator = Shop(rows, provider), rows.start_operator()
    doubt, overtaken = shop.doubt(), shop.doubt()
    late, denied = request(shop), request(shop)
    eventually(lambda: all(map(rows.mirror, (doubt, overtaken, late, denied))))
    operator.kill()
    unshown = request(shop)
    resolver, approver = rows.ledger("resolver"), rows.ledger("approver")

    with pytest.raises(kubeffect.OperatorTimeout, match="nothing was written") as unwritten:
        approver.approve(unshown, timeout=0.1)
    with pytest.raises(kubeffect.OperatorTimeout) as waiting:
        resolver.resolve(doubt, "COMMITTED", reason="seen", timeout=0.1)
    with pytest.raises(kubeffect.OperatorTimeout):
        approver.deny(denied, timeout=0.1)
    assert (unwritten.value.reason, waiting.value.reason) == ("NoMirror", "NoAnswer")
    assert shop.state(denied) == ("PENDING_APPROVAL", "AwaitingApproval")

    with ThreadPoolExecutor() as pool:
        again = pool.submit(approver.deny, denied, timeout=120)
        approval = pool.submit(approver.approve, late, timeout=120)
        freeing = pool.submit(resolver.resolve, overtaken, "FAILED", reason="none", timeout=120)
        eventually(lambda: "approvals" in rows.mirror(late)["spec"])
        eventually(lambda: "resolution" in rows.mirror(overtaken)["spec"])
        with pytest.raises(kubeffect.ApprovalRequired):
            shop.ledger.call(shop.name, lambda payment, amount: None, key=late, args=(late, 9))
        rows.ledger("settler").record_evidence(overtaken, observed="present", source="webhook")
        rows.start_operator()

        assert again.result().state == "FAILED"
        with pytest.raises(kubeffect.ChangeRefused, match="too late"):
            approval.result()
        with pytest.raises(kubeffect.ChangeRefused, match="rejected"):
            freeing.result()

    eventually(lambda: shop.state(doubt) == ("COMMITTED", None))
    assert shop.state(overtaken) == ("COMMITTED", None)
    assert [provider.count(key) for key in (late, denied, unshown)] == [0, 0, 0]


def test_a_run_has_the_clusters_name_and_its_steps_the_databases(shop):
    space, key, account = shop.space, shop.key(), "executor-renamed"
    url = space.url(account)
    admin.grant(space.database.owner, f"{space.name}-{account}", space.name, "shop", {"executor"})
    shop.ledger = space.ledger(account)

    with shop.ledger.run(f"run-{key}") as run:
        shop.call(key)
        assert run.environment()["KUBEFFECT_DATABASE_URL"] == url

    stored = space.admin.request("GET", space.path("effectruns", run.name))
    assert stored["spec"]["attempt"]["by"] == space.user(account)
    assert space.effect(key)["spec"]["attempt"]["by"] == "shop"
    assert (run.outcome.transaction_outcome, shop.provider.count(key)) == ("VERIFIED", 1)

    folder = ("--run-dir", str(space.directory / key))
    assert "VERIFIED" in space.kubeffect("report", run.key, *folder, role="viewer").stdout
    blind = without_url(space, "viewer", "report", run.key, *folder)
    assert (blind.returncode, blind.stdout) == (1, "")
    assert "KUBEFFECT_DATABASE_URL" in blind.stderr
    with pytest.raises(kubeffect.LedgerUnavailable, match="only their mirrors"):
        space.ledger(account, database="").run(run.key, resume=True).__enter__()


@pytest.mark.slow
def test_more_doubts_are_resolved_than_the_operator_has_room_to_show(rows, tmp_path):
    def hang_up():
        raise ConnectionResetError

    rows.policy()
    ledger, keys = rows.ledger(), [f"lost-{number}" for number in range(1100)]
    for key in keys:
        with pytest.raises(ConnectionResetError):
            ledger.call("pay", hang_up, key=key)
    rows.start_operator("--max-mirrors", "5")
    said = {"attempt": 1, "outcome": "committed", "reason": "statement"}
    (sheet := tmp_path / "all.jsonl").write_text(
        "".join(json.dumps(said | {"key": key}) + "\n" for key in keys)
    )

    done = rows.kubeffect("resolve", "-f", sheet, role="resolver")

    assert done.stdout == "Rows: 1,100 recorded.\n"
    assert len(ledger.list(state="COMMITTED")) == len(keys)
