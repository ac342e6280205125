"""What reaches the upstream of a request, and what never does."""

import gzip
import json
from contextlib import closing
from datetime import timedelta
from ipaddress import ip_address

import pytest

from kubeffect.errors import SetupError
from kubeffect.listening import Address
from kubeffect.proxy import server
from kubeffect.proxy.config import ProxyConfig
from tests.support.http_proxy import HttpProxy
from tests.support.proxy_intents import FORM
from tests.support.raw_http import head, read_answer

TOKEN = {"Kubeffect-Token": "the-proxys-token"}
REFUNDS = {
    "match": "POST /v1/refunds",
    "action": "refund",
    "key": "refund:{body.order}",
    "headers": ["X-Account"],
    "ignore": ["body.sent_at"],
}
EVENTS = {"match": "POST /events", "action": "event", "key": "event:{header.X-Event-Id}"}
MAIL = {"match": "POST /mail", "action": "mail", "key": "mail:{idempotencyKey}"}
WATCHED = {"match": "POST /watched", "action": "watched", "key": "watched:{body.order}"}
PASSED = [{"match": f"{it} /*", "passThrough": True} for it in ("GET", "POST", "PUT")]


@pytest.fixture(scope="module")
def front(unserved, upstream):
    too_much = "int(args.body.amount) > 100 || args.header['x-account'] == 'frozen'"
    rules = [{"when": too_much, "decision": "Deny"}, {"decision": "Allow"}]
    record = ["method", "body.amount", "header"]
    unserved.policy("refunds", actions=["refund"], rules=rules, record=record, key=REFUNDS["key"])
    unserved.policy("events", actions=["event"], key="event:{header.x-event-id}")
    unserved.policy("mail", actions=["mail"])
    unserved.policy("watched", actions=["watched"], mode="Observe")
    other_key = REFUNDS | {"match": "POST /v2/refunds", "key": "refund:{body.id}"}
    routes = [*PASSED, REFUNDS, other_key, EVENTS, MAIL, WATCHED]
    config = {"upstream": f"{upstream.url}/base/", "callers": "one", "routes": routes}
    environment = {"KUBEFFECT_PROXY_TOKEN": TOKEN["Kubeffect-Token"]}
    with closing(HttpProxy(unserved, config, environment=environment)) as front:
        yield front


def send(front, line, body=None, headers=None):
    return front.request(*line.split(), body, TOKEN | (headers or {}))


def test_the_upstream_gets_the_callers_bytes_under_its_own_host_and_path(front, upstream, order):
    body = b'{ "order": "%s",\n"amount": 1.0 }' % order.encode()
    dropped = ["X-Hop", "X-Original-URL", "SCRIPT_NAME", "Proxy", "Kubeffect_Token", "Upgrade"]
    fields = dict.fromkeys(dropped, "x") | {"Host": "other.invalid", "Connection": "X-Hop"}
    fields |= {"Content-Type": "application/json", "X-Name": "é".encode()}

    assert send(front, "POST /v1/%72efunds?b=%2f&a", body, fields).outcome == "done"
    (got,) = upstream.about(order)
    assert (got.method, got.target, got.body) == ("POST", "/base/v1/%72efunds?b=%2f&a", body)
    assert got.headers.get_all("Host") == [upstream.url.removeprefix("http://")]
    assert got.headers["X-Name"].encode("latin-1") == "é".encode()
    assert not [name for name in (*dropped, *TOKEN) if name in got.headers]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("POST /v1/refunds/", 400),
        ("POST /V1/refunds.json", 400),
        ("POST //v1/refunds", 400),
        ("POST {upstream}/v1/refunds", 400),
        ("GET {upstream}/", 400),
        ("CONNECT {address}", 400),
        ("GET /%2e%2e/outside", 400),
        ("GET /a?b#c", 400),
        ("post /v1/refunds", 403),
        ("DELETE /v1/refunds", 403),
        ("GET /v1/refunds?_method=post", 400),
        ("GET /v1/refunds?a=1;%5Fmethod[]=+POST", 400),
        ("GET /v1/refunds?method=POST", 400),
        ("GET /v1/refunds?$httpMethod=POST", 400),
        ("GET /unlisted?_method=DELETE", 400),
    ],
)
def test_no_spelling_gets_round_a_route(front, upstream, order, line, status):
    line = line.format(upstream=upstream.url, address=upstream.url.removeprefix("http://"))
    answer = send(front, line, {"order": order, "amount": 1})

    assert (answer.status, answer.outcome) == (status, "did_not_run")
    assert not upstream.about(order)


PART = b'--X\r\nContent-Disposition: form-data; name="_method"\r\n\r\nPOST\r\n--X--\r\n'
OVERRIDES = {
    "a header": (None, {"X-HTTP-Method-Override": "POST"}),
    "a header with underscores": (None, {"X_HTTP_Method": "POST"}),
    "a form": (b"a=1&.method=post", {"Content-Type": FORM}),
    "a form with no type": (b"a=1&%5Fmethod=POST", {}),
    "JSON": ({"_method": "POST"}, {}),
    "a multipart form": (PART, {"Content-Type": "multipart/form-data; boundary=X"}),
    "a mixed one": (PART, {"Content-Type": "multipart/mixed; boundary=X"}),
    "gzip": (gzip.compress(b"_method=POST"), {"Content-Type": FORM, "Content-Encoding": "gzip"}),
}


@pytest.mark.parametrize(("body", "fields"), OVERRIDES.values(), ids=OVERRIDES)
def test_no_override_gets_round_a_route(front, upstream, order, body, fields):
    assert send(front, f"PUT /v1/refunds?{order}", body, fields).problem == "unclear-route"
    assert not upstream.about(order)


def test_a_protected_request_names_no_other_method(front, upstream, order):
    for path in ("/v1/refunds", "/watched"):
        answer = send(front, f"POST {path}", {"order": order, "amount": 1, "_method": "DELETE"})
        assert answer.problem == "unclear-route"
    assert not upstream.about(order)


def test_what_only_looks_like_an_override_passes(front, upstream, order):
    send(front, f"GET /logs?method=POST&{order}")
    send(front, f"GET /v1/refunds?payment_method=post&method=card&{order}")
    send(front, f"POST /uploads?{order}", b"{", {"Content-Type": "application/json"})
    send(front, "POST /v1/refunds", {"order": order, "amount": 1, "method": "GET"})

    assert len(upstream.about(order)) == 4


def test_a_rule_judges_what_the_upstream_would_get(front, unserved, upstream, order):
    def refund(amount, query="", **fields):
        body = f"order={order}&{amount}".encode()
        return send(front, f"POST /v1/refunds?{query}", body, {"Content-Type": FORM} | fields)

    assert refund("%61mount=900").json["reason"] == "DeniedByRule"
    assert refund("amount=1", **{"X-Account": "frozen"}).json["reason"] == "DeniedByRule"
    for unclear in ("amount=1&amount=900", "amount=1&Amount=900", "amount=1&a=;amount=900", ""):
        assert refund(unclear).json["reason"] == "RuleError"
    assert refund("amount=1", "amount=900").json["reason"] == "RuleError"
    assert refund("amount=1", X_Account="frozen").problem == "unreadable-request"
    assert not upstream.about(order)

    assert refund("amount=1", Connection="X-Account", **{"X-Account": "frozen"}).status == 201
    assert [each.headers["X-Account"] for each in upstream.about(order)] == [None]
    recorded = unserved.effect(f"refund:{order}")["spec"]["attempt"]["arguments"]
    assert recorded == {"method": "POST", "body": {"amount": "1"}, "header": {}}


def test_an_equal_request_is_replayed_and_another_is_not_sent(front, upstream, order):
    def refund(query="", account="a", **body):
        return send(front, f"POST /v1/refunds?{query}", body, {"X-Account": account})

    first = refund("a=1&b=2", order=order, amount=1, sent_at=1)
    again = refund("b=2&a=%31", sent_at=2, amount=1.0, order=order)

    assert (again.body, again.headers["Idempotent-Replayed"]) == (first.body, "true")
    assert refund("a=1", order=order, amount=1).status == 422
    assert refund("a=1&b=2", "b", order=order, amount=1).status == 422
    assert len(upstream.about(order)) == 1


def test_a_policys_key_reads_the_names_that_a_routes_does(front, upstream, order):
    other = send(front, "POST /v2/refunds", {"order": order, "id": "x", "amount": 1})
    assert (other.status, other.json["reason"]) == (403, "KeyMismatch")

    for _ in range(2):
        assert send(front, f"POST /events?{order}", None, {"X-EVENT-ID": order}).status == 201
    assert len(upstream.about(order)) == 1


def test_a_quoted_and_a_bare_idempotency_key_are_one(front, unserved, upstream, order):
    for key in (f'"{order}"', order):
        fields = {"Idempotency-Key": key, "Kubeffect-Context": '{"agent": "a"}'}
        assert send(front, f"POST /mail?{order}", None, fields).status == 201

    (got,) = upstream.about(order)
    assert (got.headers["Idempotency-Key"], got.headers["Kubeffect-Context"]) == (
        f'"{order}"',
        None,
    )
    attempt = unserved.effect(f"mail:{order}")["spec"]["attempt"]
    assert (attempt["idempotencyKey"], json.loads(attempt["context"])) == (order, {"agent": "a"})


def test_a_policy_that_observes_lets_through_what_has_no_key(front, upstream, order):
    for body in (b"{", b"{}"):
        answer = send(front, f"POST /watched?{order}", body, {"Content-Type": "application/json"})
        assert (answer.status, answer.outcome) == (201, "done")
    assert [each.body for each in upstream.about(order)] == [b"{", b"{}"]


@pytest.mark.parametrize("token", [None, "", "the-proxys-toke", "the-proxys-token2", "é"])
def test_nothing_is_served_without_the_token(front, upstream, order, token):
    fields = {} if token is None else {"Kubeffect-Token": token}
    for method, path in (("POST", "/v1/refunds"), ("GET", "/a"), ("DELETE", "/unlisted")):
        answer = front.request(method, path, {"order": order, "amount": 1}, fields)
        assert (answer.status, answer.problem) == (401, "no-token")
    assert not upstream.about(order)
    assert "the-proxys" not in front.log


def test_a_stranger_is_refused_before_its_body(front):
    with front.connect() as client:
        client.sendall(head("POST /v1/refunds", "Content-Length: 100"))
        assert read_answer(client).status == 401


@pytest.mark.parametrize("ip", ["0.0.0.0", "::", "192.0.2.1"])
@pytest.mark.parametrize("token", ["", " \n"])
def test_it_does_not_start_off_loopback_without_a_token(monkeypatch, ip, token):
    monkeypatch.setenv("KUBEFFECT_PROXY_TOKEN", token)
    monkeypatch.setattr(Address, "listen", lambda _: pytest.fail("It would have listened."))
    config = ProxyConfig.model_validate(
        {"upstream": "http://127.0.0.1:1", "callers": "one", "routes": PASSED}
    )
    with pytest.raises(SetupError, match="Set KUBEFFECT_PROXY_TOKEN"):
        server.run(config, None, Address(ip_address(ip), 0), None, timedelta(0))
