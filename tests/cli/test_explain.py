"""`kubeffect policy explain`, on the policy that its page shows."""

import json
import shlex

import pytest
import yaml
from click.testing import CliRunner

from kubeffect.cli import main
from tests.docs.pages import blocks, read, section

PAGE = read("docs/guides/policies.md")
POLICY = blocks(section(PAGE, "Add rules"), "yaml")[0]


def explain(*arguments, stdin=None):
    return CliRunner().invoke(main, ["policy", "explain", *arguments], stdin)


def facts(amount, *arguments):
    given = f'{{"request_id": "a:b", "amount": {amount}}}'
    done = explain("payments.refund", "--args", given, "-o", "json", *arguments)
    return done.exit_code, json.loads(done.stdout)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUBEFFECT_NAMESPACE", raising=False)
    (folder := tmp_path / "policies").mkdir()
    saved = f"\ufeffkind: ConfigMap\n---\n---\n{POLICY}".replace("\n", "\r\n")
    (folder / "refunds.YAML").write_bytes(saved.encode())
    return folder


def test_the_example_prints_what_the_page_says(folder):
    example = section(PAGE, "Explain a decision")
    command = shlex.split(blocks(example, "sh")[0].replace("\\\n", ""))
    assert explain(*command[3:]).stdout == blocks(example, "text")[0]


@pytest.mark.parametrize(
    ("amount", "code", "decision", "rule"),
    [
        ("50000", 0, "Allow", 2),
        ("50000.000000000000000000001", 0, "RequireApproval", 1),
        ("1e30", 3, "Deny", 0),
        ('"5"', 3, "Deny", 0),
        ("NaN", 3, "Deny", 0),
    ],
)
def test_it_names_the_rule_and_the_key(folder, amount, code, decision, rule):
    exit_code, found = facts(amount, "-f", "policies")
    assert (exit_code, found["decision"], found["rule"]) == (code, decision, rule)
    assert found["key"] == "refund:a%3Ab"


def test_the_cluster_and_the_files_give_one_answer(folder, space):
    space.kubectl("apply", "-f", "-", stdin=POLICY)
    where = ["--kubeconfig", str(space.kubeconfig("viewer")), "-n", space.name]
    assert facts(60000, *where) == facts(60000, "-f", "policies")


def test_policies_of_several_namespaces_are_never_mixed(folder):
    for namespace in ("live", "test"):
        policy = yaml.safe_load(POLICY)
        policy["metadata"]["namespace"] = namespace
        policy["spec"]["paused"] = namespace == "live"
        (folder.parent / f"{namespace}.json").write_text(json.dumps(policy))
    both = ["-f", "live.json", "-f", "test.json"]
    assert "Choose one with -n" in explain("payments.refund", *both).stderr
    assert facts(1, *both, "-n", "live")[1]["decision"] == "Paused"
    assert facts(1, *both, "-n", "test")[1]["decision"] == "Allow"
    assert "has this name" in explain("a", "-f", "live.json", "-f", "policies").stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "said"),
    [
        (["a", "--args", "{"], "", "not usable JSON"),
        (["a", "--args", "[]"], "", "give an object"),
        (["a", "--args", "[" * 100_000], "", "nests too deeply"),
        (["a b"], "", "is not an action"),
        (["a", "-f", "missing.yaml"], "", "missing.yaml"),
        (["a"], POLICY.replace("when", "whn"), "whn"),
    ],
    ids=range(6),
)
def test_bad_input_is_explained(folder, arguments, stdin, said):
    done = explain(*arguments, "-f", "-", stdin=stdin)
    assert done.exit_code in (1, 2)
    assert said in done.stderr


@pytest.mark.parametrize(
    ("context", "decision"),
    [
        ((), "Allow"),
        (("agent=bot",), "RequireApproval"),
        (('{"agent": 7}', "a=b"), "RequireApproval"),
    ],
)
def test_rules_see_the_context_that_is_given(context, decision):
    (policy,) = blocks(section(PAGE, "Use the caller's context"), "yaml")
    flags = ["--args", '{"amount": 5000}', *(f"--call-context={each}" for each in context)]
    done = explain("payments.credit", *flags, "-f", "-", "-o", "json", stdin=policy)
    assert json.loads(done.stdout)["decision"] == decision


def test_under_observe_it_says_what_enforce_would_do_and_that_the_call_runs(folder):
    (folder.parent / "observing.yaml").write_text(f"{POLICY}  mode: Observe\n")
    code, found = facts(2_000_000, "-f", "observing.yaml")
    assert (code, found["decision"], found["mode"]) == (3, "Deny", "Observe")
    assert "runs anyway" in found["note"]
