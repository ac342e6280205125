"""Where lint finds the proxy's files, and how it holds them against policies."""

import json
import re
import subprocess
import sys
import textwrap

import pytest
import yaml

from tests.lint.repository import policy, run, said, verifier, write

GOOD = """\
upstream: https://pay.example.com
callers: one
routes:
  - match: POST /v1/charges/{id}/refund
    action: refund
    key: "refund:{header.X-Order}"
    ignore: [body.sent_at]
    headers: [Account]
"""
BAD = GOOD.replace("ignore", "ignor")
BROKEN = GOOD.replace('"refund:{header.X-Order}"', "{body.id}:refund")
GENERATOR = "configMapGenerator:\n  - {name: proxy, files: [%s]}\n"


@pytest.fixture(autouse=True)
def _in_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config_map(text, style="|", namespace=None, name="proxy.yaml"):
    """Its text begins on line 7."""
    metadata = json.dumps({"name": "proxy", "namespace": namespace})
    head = f"apiVersion: v1\nkind: ConfigMap\nmetadata: {metadata}\ndata:\n  other: text\n"
    return f"{head}  {name}: {style}\n{textwrap.indent(text, '    ')}"


def places(result):
    return re.findall(r"^(\S+:\d+): \w+ (\w+):", result.stdout, re.MULTILINE)


def test_a_file_alone_is_something_checked():
    write({"deep/routes.yml": GOOD})

    for result in (run("lint", "."), run("lint", "deep/routes.yml"), run("lint", "-", stdin=GOOD)):
        assert result.stdout == "Checked 1 proxy file: 0 errors, 0 warnings.\n"
        assert result.exit_code == 0


@pytest.mark.parametrize(
    ("files", "place", "code"),
    [
        ({"p.yaml": BAD.encode("utf-16")}, "p.yaml:7", "UnknownField"),
        ({"p.json": json.dumps(yaml.safe_load(BAD))}, "p.json:1", "UnknownField"),
        ({"p.yaml": BROKEN}, "p.yaml:6", "UnreadableFile"),
        ({"p.yaml": GOOD.replace("callers: one\n", "")}, "p.yaml:1", "MissingField"),
        ({"p.yaml": GOOD.partition("\n")[2]}, "p.yaml:1", "MissingField"),
        ({"p.yaml": GOOD.partition("routes")[0]}, "p.yaml:1", "MissingField"),
        ({"p.yaml": GOOD + policy()}, "p.yaml:10", "InvalidValue"),
        ({"m.yaml": config_map(BAD)}, "m.yaml:13", "UnknownField"),
        ({"m.yaml": config_map(f"\n# Routes\n{BAD}", "|-")}, "m.yaml:15", "UnknownField"),
        ({"m.yaml": config_map(BAD).replace("\n", "\r\n")}, "m.yaml:13", "UnknownField"),
        ({"m.yaml": "kind: Service\n---\n" + config_map(BAD)}, "m.yaml:15", "UnknownField"),
        ({"m.yaml": config_map(BROKEN, name="config")}, "m.yaml:12", "UnreadableFile"),
        ({"m.yaml": config_map("", json.dumps(BAD))}, "m.yaml:6", "UnknownField"),
        ({"kustomization.yaml": GENERATOR % "p.yaml", "p.yaml": BAD}, "p.yaml:7", "UnknownField"),
        (
            {"kustomization.yaml": GENERATOR % "proxy.yaml=.in/p.conf", ".in/p.conf": BAD},
            ".in/p.conf:7",
            "UnknownField",
        ),
        (
            {"kustomization.yaml": "patches: [{path: m.yaml}]", "m.yaml": config_map(BAD)},
            "m.yaml:13",
            "UnknownField",
        ),
    ],
)
def test_a_mistake_is_found_at_its_line_wherever_the_file_is_kept(files, place, code):
    write(files)

    result = run("lint", ".")

    assert (places(result), result.exit_code) == ([(place, code)], 1)


def test_a_repeated_field_in_a_config_map_names_the_lines_of_the_manifest():
    result = run("lint", "-", stdin=config_map(GOOD + "callers: one\n"))

    assert "stdin:15: error UnreadableFile: the key callers is also on line 8." in result.stdout


def test_a_named_kustomization_leads_to_its_file_and_so_does_its_output(cluster):
    write({"app/kustomization.yaml": GENERATOR % "../app/p.yaml", "app/p.yaml": BAD})
    rendered = subprocess.check_output([cluster.kubectl, "kustomize", "app"], text=True)
    line = 1 + rendered[: rendered.index("ignor")].count("\n")

    assert places(run("lint", "app/kustomization.yaml")) == [("app/p.yaml:7", "UnknownField")]
    assert places(run("lint", "-", stdin=rendered)) == [(f"stdin:{line}", "UnknownField")]


def test_a_pipe_may_join_it_to_the_policies():
    result = run("lint", "-", stdin=GOOD + policy())

    assert result.stdout == "Checked 1 object and 1 proxy file: 0 errors, 0 warnings.\n"


@pytest.mark.parametrize(
    "theirs",
    [
        "routes:\n  - {uri: /a, upstream: {nodes: {'a:80': 1}}}\n",
        "upstream: http://a\nroutes:\n  - {match: /api, action: proxy, key: a}\n",
        "upstream: http://a\nroutes:\n  - {match: GET /a, respond: 200}\n",
        "upstream: http://a\nroutes: [{path: /a, passthrough: true}]\n",
        "route:\n  routes:\n    - {match: {team: a}, receiver: b}\n",
        "upstream: {url: 'http://a'}\nmatch: {url: 'http://a/<.*>'}\n",
        "callers: [a, b]\n",
        "kind: Gateway\nupstream: a\ncallers: [b]\n",
        config_map("upstream: a\nroutes: [b]\n"),
        config_map("const a = {\nupstream: b; callers: {c\n", name="app.js"),
    ],
)
def test_the_file_of_another_tool_is_left_alone(theirs):
    write({"theirs.yaml": theirs})

    assert said(run("lint", ".")) == said(run("lint", "theirs.yaml")) == ["error NothingToCheck"]


def test_a_repository_with_no_proxy_passes_as_before():
    commented = policy().replace("\nspec:", "\nspec:\n  retain: 2160h #wiki/{team}/retention")
    theirs = "fallback_upstream: {{ host }}:80\nallowed_callers: {% for %}\n"
    write({"q.yaml": commented, "theirs.yaml": theirs})

    assert "#wiki" in commented
    assert run("lint", ".").stdout == "Checked 1 object: 0 errors, 0 warnings.\n"


def test_a_template_that_holds_one_is_noted():
    write(
        {"Chart.yaml": "", "templates/m.yaml": config_map(GOOD) + "{{ end }}", "p.yaml": policy()}
    )

    assert said(run("lint", ".")) == ["note NotRendered"]


def rules(*conditions):
    return [{"when": when, "decision": "Allow"} for when in conditions]


@pytest.mark.parametrize(
    ("spec", "place", "advice"),
    [
        ({"actions": ["refunds"]}, "p.yaml:5: warning NoPolicy", "get 403"),
        ({"key": "refund:{order}"}, "p.yaml:6: warning RouteMismatch", "the same template"),
        ({"record": ["amount"]}, "q.yaml:10: warning RouteMismatch", "as in body.amount"),
        ({"record": ["path.charge"]}, "q.yaml:10: warning RouteMismatch", "Put {charge} into"),
        ({"record": ["body.sent_at"]}, "q.yaml:10: warning RouteMismatch", "route's `ignore`"),
        ({"rules": rules("args.amount > 5")}, "q.yaml:10: warning RouteMismatch", "body.amount"),
        ({"rules": rules("has(args.amount)")}, "q.yaml:10: warning RouteMismatch", "body.amount"),
        (
            {"rules": rules("args.header['x-order'] == 'a'")},
            "q.yaml:10: warning RouteMismatch",
            "route's `headers`",
        ),
    ],
)
def test_a_policy_that_cannot_fit_its_route_gets_a_warning(spec, place, advice):
    write({"p.yaml": GOOD, "q.yaml": policy(**spec)})

    warning, _ = run("lint", ".").stdout.splitlines()

    assert warning.startswith(place)
    assert advice in warning


@pytest.mark.parametrize(
    "spec",
    [
        {"actions": ["ref*"], "key": "refund:{header.x-order}"},
        {"record": ["body", "method", "path.id", "query.a", "header.account"]},
        {"record": ["amount", "body.amount"]},
        {"rules": rules("args.body.amount > 5 && args.header.account == args.path.id")},
        {"rules": rules("has(args.amount) ? args.amount > 5 : args.body.amount > 5")},
        {"actions": ["*"], "rules": rules("action == 'refund'", "args.amount > 5")},
    ],
)
def test_a_policy_that_fits_gets_none(spec):
    write({"p.yaml": GOOD, "q.yaml": policy(**spec)})

    assert said(run("lint", ".")) == []


def test_a_route_is_held_against_the_policies_of_its_own_namespace_and_overlay():
    base = {"base/kustomization.yaml": GENERATOR % "p.yaml", "base/p.yaml": GOOD}
    overlay = "resources: [../base, q.yaml]"
    write(base | {"a/kustomization.yaml": overlay, "a/q.yaml": policy()})
    assert said(run("lint", ".")) == []

    write({"b/kustomization.yaml": overlay, "b/q.yaml": policy(actions=["mail"])})
    assert places(run("lint", ".")) == [("base/p.yaml:5", "NoPolicy")]

    for namespace, found in (("shop", []), ("bank", [("stdin:11", "NoPolicy")])):
        stream = config_map(GOOD, namespace=namespace) + policy(namespace="shop")
        assert places(run("lint", "-", stdin=stream)) == found


def test_certify_needs_a_certified_policy_for_every_protected_route():
    def certify():
        result = run("certify", ".", "--profile", "Regulated")
        return said(result), result.exit_code

    write({"p.yaml": GOOD})
    assert certify() == (["error NothingToCheck"], 2)

    write({"q.yaml": policy(actions=["mail"], verifier="pay") + verifier()})
    assert certify() == (["error NoPolicy"], 2)

    write({"q.yaml": policy(verifier="pay") + verifier()})
    assert certify() == ([], 0)

    write({"p.yaml": BROKEN})
    assert certify() == (["error UnreadableFile"], 2)


def test_a_broken_file_does_not_stop_a_command_that_reads_only_policies():
    write({"p.yaml": BROKEN, "q.yaml": policy()})

    assert run("policy", "explain", "refund", "-f", ".").exit_code == 0


def test_lint_and_check_need_no_server_or_client():
    write({"p.yaml": GOOD})
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["uvicorn", "httpcore2", "python_multipart", "h11"]))
        from kubeffect.cli import main
        main(["lint", "."], standalone_mode=False)
        main(["proxy", "--config", "p.yaml", "--check"])
    """

    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True)

    assert printed.startswith("Checked 1 proxy file: 0 errors, 0 warnings.\nUpstream: ")
