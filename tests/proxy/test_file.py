"""The proxy's file, as `proxy --check` reads it."""

import json
import re

import pytest
import yaml

from kubeffect.proxy import config_file
from tests.lint.repository import run, write

EXAMPLE = """\
upstream: https://pay.example.com
callers: one                            # or the headers that tell them apart: [Authorization]
routes:
  - match: POST /v1/refunds
    action: payments.refund
    key: "refund:{body.request_id}"     # also path.*, query.*, header.*, idempotencyKey
    ignore: [body.sent_at]
    rejected: [400, 402]                # these mean that nothing was done
  - match: POST /v1/charges/{id}/capture
    action: payments.capture
    key: "capture:{path.id}"
  - match: GET /*
    passThrough: true                   # any other request is refused
"""
SUMMARY = """\
Upstream: https://pay.example.com
Callers: one
POST /v1/refunds: protected as payments.refund, with the key refund:{body.request_id}
POST /v1/charges/{id}/capture: protected as payments.capture, with the key capture:{path.id}
GET /*: passed through
Any other request: refused
"""


@pytest.fixture(autouse=True)
def _with_no_cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


def check(content):
    write({"proxy.yaml": content})
    return run("proxy", "--config", "proxy.yaml", "--check")


def with_lines(changes):
    """The example, with other text in place of the numbered lines."""
    lines = dict(enumerate(EXAMPLE.splitlines(), 1)) | changes
    return "".join(f"{line}\n" for line in lines.values())


def errors(result):
    assert result.exit_code != 0
    return re.findall(r"proxy\.yaml:(\d+: .*)", result.stderr)


@pytest.mark.parametrize(
    "content",
    [
        EXAMPLE,
        EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"),
        EXAMPLE.encode("utf-16"),
        f"---\n{EXAMPLE}---\n",
        EXAMPLE.replace('"', ""),
        EXAMPLE.replace("true", "yes").replace("one ", "One "),
        EXAMPLE.replace(".com", ".com/").replace("[400, 402]", "['400']"),
        json.dumps(yaml.safe_load(EXAMPLE), indent="\t"),
    ],
    ids=["plain", "windows", "utf-16", "markers", "unquoted", "words", "loose", "json"],
)
def test_the_example_passes_however_it_is_saved(content):
    result = check(content)

    assert (result.stdout, result.stderr, result.exit_code) == (SUMMARY, "", 0)


MISTAKES = [
    (1, "upstream: https://user:hunter2@pay.example.com", "like https://pay.example.com"),
    (1, "upstream: https://pay.example.com?key=hunter2", "no credential, query"),
    (1, "upstream: pay.example.com", "like https://pay.example.com"),
    (1, "upstream: ${UPSTREAM}", "or variable"),
    (1, "upstream: http://localhost:99999", "Give a URL"),
    (2, "callers: Authorization", "like [Authorization]"),
    (2, "callers: many", "`one`, or a list"),
    (2, "callers:", "`one`, or a list"),
    (2, "callers: []", "`one`, or a list"),
    (2, "callers: [one]", "`one`, or a list"),
    (2, "callers: [Bearer hunter2]", "the name alone"),
    (2, "callers: [Authorization: Bearer hunter2]", "like [Authorization]"),
    (2, "callers: [Host]", "does not pass on"),
    (4, "  - match: /v1/refunds", "a method and a path"),
    (4, "  - match: POST https://pay.example.com/hunter2", "a method and a path"),
    (4, "  - match: POST /v1/refunds?key=hunter2", "no query"),
    (4, "  - match: [POST /a, PUT /a]", "one method and one path"),
    (9, "  - match: POST /v1/charges/:id/capture", "in braces"),
    (12, "  - match: * /*", "quote a value"),
    (5, "    action: Bearer hunter2", "like payments.refund"),
    (5, "    action:", "Fill it in"),
    (5, "    acton: payments.refund", "Did you mean action?"),
    (6, "    key: {body.id}", "a template in quotes"),
    (6, "    key: {body.id}:hunter2", "quote a value"),
    (6, "    key: refund: {body.id}", "quote a value"),
    (6, "    key: {{body.id}}", "Quote a value"),
    (6, "    key: refund #{body.id}", "start of a comment"),
    (6, "    key: #{body.id}", "start of a comment"),
    (6, "    key: order:{body.id} #line-{header.X-Line}", "start of a comment"),
    (6, "    key: >\n      refund:{body.id}", "on one line"),
    (6, "    key: \u201crefund:{body.id}\u201d", "curly quotes"),
    (6, "    key: refund:\u200b{body.id}", "U+200B"),
    (6, "    key: hunter2", "every request would have this key"),
    (6, "    key: hunter2{", "write it like"),
    (6, "    key: a:{body.id}:{{body.line}}", "single braces"),
    (6, "    key: a:{body.a}{body.b}", "put a separator"),
    (6, "    key: a:{request_id}", "Write {body.NAME}"),
    (6, "    key: a:{idempotency_key}", "{idempotencyKey}"),
    (6, "    key: a:{header.Idempotency-Key}", "Write {idempotencyKey}"),
    (6, "    key: a:{header.Authorization}", "is a credential"),
    (6, "    key: a:{header.Date}", "each repeat would run"),
    (6, "    key: a:{path.id}", "Put {id} into its match"),
    (7, "    ignore: body.sent_at", "a list of fields"),
    (7, "    ignore: [sent_at]", "like body.sent_at"),
    (7, "    ignore: [body.a body.b]", "like body.sent_at"),
    (7, "    ignore: ['body.metadata[at]']", "a[b] is body.a.b"),
    (7, "    ignore: [body.request_id]", "it is in the key"),
    (7, "    headers: [X-Api-Key]", "Move it to `callers`"),
    (7, "    headers: [Idempotency-Key]", "for each try"),
    (7, "    headers: {Authorization: Bearer hunter2}", "the names of headers"),
    (7, "    action: payments.other", "also on line 5"),
    (7, "    callers: one", "check its indentation"),
    (7, "    password: hunter2", "Use one of match, action"),
    (7, "    timeout: 30", "like 30s"),
    (7, "    timeout: hunter2", "like 30s"),
    (7, "    timeout: 2h", "from 1s to 1h"),
    (8, "    rejected: [400, 500]", "cannot prove that nothing was done"),
    (8, "    rejected: [4xx]", "like [400, 402]"),
    (8, "    rejected: 400", "like [400, 402]"),
    (13, "    pass_through: true", "Did you mean passThrough?"),
    (13, "    passThrough: 'true'", "with no quotes"),
    (14, "reuse_connections: true", "Did you mean reuseConnections?"),
    (14, "limits: {bodyBytes: 1Mi}", "with no unit"),
    (14, "limits: {body_bytes: 1}", "Did you mean bodyBytes?"),
    (14, "limits: {openRequests: 010}", "octal"),
    (14, "  - POST /v1/mail", "- match: POST /v1/refunds"),
    (14, "  - {match: POST /v1/mail}", "give it an action and a key"),
    (14, "  - {match: POST /v1/mail, action: mail}", "give it a key"),
    (14, "  - {match: POST /v1/mail, action: mail, passThrough: true}", "protects nothing"),
    (14, "  - {match: POST /v1/refunds, passThrough: true}", "reaches it: routes[0]"),
    (14, "  - {match: POST /v1/Refunds/, passThrough: true}", "reaches it: routes[0]"),
    (14, "  - {match: POST /v1/charges/a/capture, passThrough: true}", "reaches it: routes[1]"),
    (14, "  - {match: post /v1/refunds, action: a, key: '{body.a}'}", "reaches it: routes[0]"),
    (14, "  - {match: GET /slow, passThrough: true, timeout: 5m}", "reaches it: routes[2]"),
]


@pytest.mark.parametrize(("line", "text", "advice"), MISTAKES, ids=[m[1].strip() for m in MISTAKES])
def test_a_mistake_gets_its_line_and_the_next_step_from_check_and_from_lint(line, text, advice):
    result = check(with_lines({line: text}))
    linted = run("lint", ".")

    (error,) = errors(result)
    assert error.startswith(f"{line}: ")
    assert advice in error
    assert re.sub(r"error \w+: ", "", linted.stdout.splitlines()[0]) == f"proxy.yaml:{error}"
    assert linted.exit_code == 1
    assert "hunter2" not in result.output + linted.output


def test_mistakes_of_every_kind_are_reported_at_once_and_in_order():
    changes = {
        1: "upstream: pay.example.com",
        2: "caller: one",
        6: "    key: refund:{path.id}",
        7: "    ignored: []",
        8: "    rejected: [500]",
        14: "  - {match: POST /v1/charges/a/capture, passThrough: true}",
        15: "  - {match: POST /v1/mail, timeout: 5}",
    }

    found = errors(check(with_lines(changes)))

    assert [int(each.partition(":")[0]) for each in found] == [1, 1, 2, 6, 7, 8, 14, 15, 15]


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ("# Nothing yet\n", "is empty. Give it an `upstream`"),
        (EXAMPLE.replace("routes:", "---\nroutes:"), ":4: a second document"),
        (EXAMPLE.partition("\n  - ")[0] + " []", ":3: routes: is not valid. Give a list of 1 to"),
        ("apiVersion: v1\nkind: ConfigMap\n", "pass this to `kubeffect lint`"),
        (EXAMPLE + "  - {match: GET /a, passThrough: true}\n" * 254, "1 to 256 routes"),
    ],
    ids=["empty", "cut", "no-routes", "manifest", "too-many"],
)
def test_a_file_of_the_wrong_shape_is_refused(content, advice):
    result = check(content)

    assert result.exit_code != 0
    assert advice in result.stderr


@pytest.mark.parametrize(
    "route",
    [
        "{match: GET /health, passThrough: true}",
        "{match: POST /*, passThrough: true}",
        "{match: GET /v1/send, action: a, key: 'a:{query.id}'}",
        "{match: 'POST /v1/{kind}', action: a, key: 'a:{body.id}'}",
        "{match: POST /v2/refunds, action: payments.refund, key: 'refund:{body.request_id}'}",
    ],
)
def test_a_route_that_only_overlaps_another_is_accepted(route, caplog):
    assert check(f"{EXAMPLE}  - {route}\n").exit_code == 0
    assert not caplog.records


def test_two_actions_that_make_the_same_keys_get_a_warning_and_the_proxy_still_starts(caplog):
    assert check(with_lines({11: "    key: refund:{path.id}"})).exit_code == 0

    (warning,) = caplog.messages
    assert "proxy.yaml:11: routes[1].key: routes[0] makes the same keys" in warning
    assert "proxy.yaml:11: warning SharedKey" in run("lint", ".").stdout


def test_the_path_of_the_upstream_is_used_and_never_shown():
    result = check(with_lines({1: "upstream: https://hooks.example.com/services/hunter2"}))

    assert result.stdout.startswith("Upstream: https://hooks.example.com/...\n")
    assert config_file.load("proxy.yaml").upstream.endswith("/services/hunter2")
