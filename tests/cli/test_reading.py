"""`list`, `show` and `wait`, as programs, with no operator running."""

import csv
import io
import json
import os
import signal
import subprocess
from contextlib import closing

import pytest
import yaml

from kubeffect.core.effects.keys import effect_name
from kubeffect.services.resolve.sheet import unescape
from tests.cli.programs import started
from tests.resources.by_hand import CONFLICT, EffectWriter, approval, condition, entry
from tests.support.space import Space

HOSTILE = '=cmd|"x";@a\x1b[2J\n[red]\\n\u202e'
LIVE = {"status.leaseExpiresAt": "2100-01-01T00:00:00Z"}


def put(writer, key, state, day=1, changes=None):
    at = f"2020-01-0{day}T00:00:00Z"
    last = 0 if state in ("EXECUTING", "PENDING_APPROVAL") else 1
    fields = {"metadata.name": effect_name(key), "spec.key": key, f"status.history.{last}.at": at}
    if state != "PENDING_APPROVAL":
        fields["status.leaseExpiresAt"] = at
    return writer.stored(state, fields | (changes or {}))


@pytest.fixture(scope="module")
def shop(cluster, tmp_path_factory):
    with closing(Space(cluster, tmp_path_factory.mktemp("shop"))) as space:
        writer = EffectWriter(space)
        put(writer, "lapsed", "EXECUTING", 2, {"spec.attempt.host": "worker-7"})
        times = dict.fromkeys(("beganAt", "waitingSince", "nextCheckAt"), "2020-01-09T00:00:00Z")
        checked = {
            "status.history.1.message": HOSTILE,
            "status.history.+": entry("Verifier", "AMBIGUOUS", "operator", reason="AbsentSoFar"),
            "status.schedule": {"attempt": 1, "checks": 1, **times},
        }
        put(writer, HOSTILE, "AMBIGUOUS", 1, checked)
        conflict = condition("Conflict") | {"lastTransitionTime": "2020-01-03T00:00:00Z"}
        restored = {
            "status.conditions": [conflict],
            "status.history.+": entry("Restore", "COMMITTED", "ada"),
        }
        put(writer, "conflict", "COMMITTED", 3, CONFLICT | restored)
        expired = {"ada": approval(at="2020-01-04T00:00:00Z")}
        request = {"spec.action": "mail.send", "spec.approvals": expired}
        put(writer, "request", "PENDING_APPROVAL", 4, request)
        put(writer, "running", "EXECUTING", 5, LIVE)
        put(writer, "done", "COMMITTED", 6)
        put(writer, "refuted", "FAILED", 7)
        yield space


def view(space, *arguments, **options):
    return space.kubeffect(*arguments, role="viewer", **options)


def start(space, *arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return started(*arguments, env=space.environment("viewer"), text=True, **pipes)


def test_list_finds_lapsed_leases_and_settled_conflicts_oldest_first(shop):
    _, hostile, *rows = view(shop, "list").stdout.splitlines()

    assert hostile.isprintable()
    assert "\\x1b[2J\\n[red]" in hostile
    assert [row.split()[:4] for row in rows] == [
        ["lapsed", "pay.refund", "AMBIGUOUS", "LeaseExpired"],
        ["conflict", "pay.refund", "COMMITTED", "Conflict"],
        ["request", "mail.send", "PENDING_APPROVAL", "AwaitingApproval"],
    ]


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        ("--state ambiguous --state COMMITTED", [HOSTILE, "lapsed", "conflict", "done"]),
        ("--awaiting-retry --action pay.refund", ["refuted"]),
        ("--all --action pay.* --since 2020-01-04T00:00:00Z", ["running", "done", "refuted"]),
        ("--since 2d", []),
    ],
)
def test_filters_choose_by_what_is_known(shop, flags, keys):
    listed = yaml.safe_load(view(shop, "-o=yaml", "list", *flags.split()).stdout)
    assert [item["spec"]["key"] for item in listed["items"]] == keys


def test_list_asks_the_cache_and_for_no_settled_effect_without_a_conflict(shop, proxy):
    view(shop, "list", "--kubeconfig", proxy.kubeconfig(shop.kubeconfig("viewer")))

    unsettled, conflicts = (each.path for each in proxy.requests if "/effects" in each.path)
    assert "status.state%21%3DCOMMITTED%2Cstatus.state%21%3DFAILED&resourceVersion=0" in unsettled
    assert "status.attention%3DConflict&resourceVersion=0" in conflicts


def test_a_hostile_key_survives_the_csv_as_text(shop):
    row, *_ = csv.DictReader(io.StringIO(view(shop, "list", "-o", "csv").stdout))

    assert row["key"].startswith("'=")
    assert (unescape(row["key"]), row["name"]) == (HOSTILE, effect_name(HOSTILE))
    assert [row[name] for name in ("attempt", "seen", "outcome", "reason")] == ["1", "3", "", ""]


def test_the_summary_counts_by_action_and_reason(shop):
    groups = json.loads(view(shop, "list", "--all", "--summary", "-o", "json").stdout)
    assert len(groups) == 7
    assert {"action": "mail.send", "reason": "AwaitingApproval", "count": 1}.items() <= groups[
        3
    ].items()


@pytest.mark.parametrize(
    ("key", "said", "unsaid"),
    [
        (
            "lapsed",
            ["AMBIGUOUS (LeaseExpired", "on worker-7", "no report", "--failed"],
            "reconcile",
        ),
        (HOSTILE, ["lease had lapsed: =cmd", "\\x1b[2J\\n"], "\x1b"),
        (HOSTILE, ["verifier refunds found nothing so far", "next is due at 2020-01-09"], "wait"),
        ("conflict", ["ada imported a backup that disagrees", "--committed"], "--failed"),
        ("request", ["0 of 1", "Approve by ada", "does not count", "deny request-"], "resolve"),
    ],
    ids=["lapsed", "hostile", "scheduled", "conflict", "request"],
)
def test_show_says_what_is_known_and_offers_only_what_can_work(shop, key, said, unsaid):
    shown = view(shop, "show", key).stdout
    assert [text for text in said if text not in shown] == []
    assert unsaid not in shown


def test_show_offers_no_approval_of_a_request_that_was_denied(space):
    put(
        EffectWriter(space),
        "no",
        "PENDING_APPROVAL",
        changes={"spec.approvals": {"ada": approval("Deny")}},
    )
    shown = view(space, "show", "no").stdout
    assert "It was denied" in shown
    assert "Next:" not in shown


@pytest.mark.parametrize(
    ("key", "code"),
    [("done", 0), ("refuted", 3), ("lapsed", 4), ("running", 5), ("request", 6), ("none", 7)],
)
def test_wait_has_an_exit_code_for_each_state(shop, key, code):
    assert view(shop, "wait", key, "--timeout", "0", check=False).returncode == code


@pytest.mark.parametrize("command", ["list", "show done", "wait done"])
def test_a_user_with_no_role_is_told_which_to_bind(shop, command):
    refused = shop.kubeffect(*command.split(), role="nobody", check=False)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "--clusterrole=kubeffect-viewer" in refused.stderr


@pytest.mark.parametrize("command", ["list", "show done", "reconcile"])
@pytest.mark.slow
def test_a_mistyped_namespace_is_not_taken_for_a_quiet_one(shop, command):
    assert "no namespace shpo" in shop.kubeffect(*command.split(), "-n", "shpo", check=False).stderr


def test_show_finds_a_key_in_any_namespace_unless_several_have_it(shop, space):
    writer, only_here = EffectWriter(space), f"key of {space.name}"
    put(writer, only_here, "AMBIGUOUS")
    put(writer, "done", "COMMITTED")

    assert (
        f"{space.name}/{effect_name(only_here)}" in shop.kubeffect("show", only_here, "-A").stdout
    )
    assert "several namespaces" in shop.kubeffect("show", "done", "-A", check=False).stderr


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (200, {"kind": "Effect", "status": {"state": "NEWER"}}, "This release cannot read"),
        (400, {"kind": "Status", "message": "no\x1b]0;title\x07"}, "no\\x1b]0;title\\x07"),
    ],
)
@pytest.mark.slow
def test_a_strange_reply_gives_no_traceback_and_no_control_character(
    shop, proxy, status, body, said
):
    text = json.dumps({"apiVersion": "kubeffect.io/v1alpha1", "metadata": {}} | body)
    head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
    proxy.before = lambda _: lambda stream: stream.write(f"{head}\r\n\r\n{text}".encode())
    kubeconfig = proxy.kubeconfig(shop.kubeconfig("viewer"))

    done = view(shop, "show", "done", "--kubeconfig", kubeconfig, check=False)

    assert (done.returncode, done.stderr[:6]) == (1, "Error:")
    assert said in done.stderr


def test_watch_and_wait_follow_a_call_and_ctrl_c_prints_no_traceback(space):
    writer = EffectWriter(space)
    put(writer, "first", "AMBIGUOUS")
    running = put(writer, "second", "EXECUTING", 2)
    with (
        start(space, "list", "--watch") as watch,
        start(space, "wait", "second", "--settled") as wait,
    ):
        assert [watch.stdout.readline().split()[0] for _ in range(3)] == [
            "KEY",
            "first",
            "second",
        ]
        put(writer, "third", "AMBIGUOUS")
        assert watch.stdout.readline().startswith("third")
        report = entry("Executor", "COMMITTED", writer.user("executor"))
        status = {"state": "COMMITTED", "history": [*running["status"]["history"], report]}
        space.patch("second", {"status": status}, "executor")
        assert watch.stdout.readline().split()[:3] == ["second", "pay.refund", "COMMITTED"]
        assert (wait.communicate()[0], wait.returncode) == ("COMMITTED\n", 0)
        watch.send_signal(signal.SIGINT)
        assert watch.communicate()[1].strip() == "Aborted!"


def test_a_closed_pipe_prints_no_traceback(shop):
    with start(shop, "list", "--all") as listing:
        listing.stdout.close()
        assert listing.stderr.read() == ""


def test_kubectl_runs_and_completes_the_plugin_which_speaks_under_that_name(shop):
    kubectl = shop.cluster.kubectl
    environment = shop.environment("viewer") | {"PATH": f"{kubectl.parent}{os.pathsep}{os.defpath}"}
    del environment["KUBEFFECT_NAMESPACE"]

    def run(*arguments):
        return subprocess.check_output([kubectl, *arguments], env=environment, text=True)

    name = effect_name("running")
    shown = run("effect", "-n", shop.name, "show", name)
    assert f"kubectl effect wait {name} -n {shop.name}" in shown
    for command in ("show", "resolve"):
        offered = run("__complete", "effect", command, "-n", shop.name, "la")
        assert offered.split() == [effect_name("lapsed"), ":4"]
