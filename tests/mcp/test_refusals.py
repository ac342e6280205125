"""A server at a URL that restarts, turns a call away, or cuts an emoji in half."""

import json

import httpx2
import pytest

from kubeffect.mcp.http_sessions import MAX_SESSIONS
from tests.mcp import harness
from tests.mcp.harness import ACCEPT, INITIALIZE, OUTCOME, RawClient, outcome, payment
from tests.mcp.url_server import url_server
from tests.support.waiting import eventually

LINK = {"mode": "url", "elicitationId": "1", "url": "https://shop.example/in", "message": "Sign in"}
SIGN_IN = {"error": {"code": -32042, "message": "Sign in", "data": {"elicitations": [LINK]}}}
PROGRESS = {"method": "notifications/progress", "params": {"progressToken": "p", "progress": 1}}
REVISION = "2026-07-28"
ENVELOPE = {"io.modelcontextprotocol/protocolVersion": REVISION}


@pytest.fixture(scope="module")
def server():
    with url_server() as server:
        yield server


@pytest.fixture(scope="module")
def client(gateway_space, server):
    command = harness.command(gateway_space, [server.url])
    with harness.running(command, gateway_space.environment()) as process:
        client = RawClient(process)
        client.initialize()
        yield client


def refund(key, *events, **reply):
    reply |= {"events": events} if events else {}
    meta = {"reply": reply, "progressToken": "p"}
    return {"name": "refund", "arguments": {"payment": key}, "_meta": meta}


def error(code, **data):
    return {"error": {"code": code, "message": "No", "data": {"why": "because"} | data}}


@pytest.fixture
def listed(server):
    """So that a call is the first to meet a restart, and not the gateway's own listing."""
    server.tools = [{"name": "refund", "inputSchema": {}}]
    yield
    server.status_for_unknown_session = 404


@pytest.mark.parametrize("status", [404, 400])
def test_a_call_that_meets_a_restart_did_not_run_and_its_retry_does(
    client, server, gateway_space, listed, status
):
    key = payment()
    client.ask("tools/list")
    server.sessions.clear()
    server.status_for_unknown_session = status

    refused = client.call(refund(key))

    assert (outcome(refused), server.calls_for(key)) == (("did_not_run", "Failed"), [])
    assert refused["_meta"][OUTCOME]["error"]["data"] == {"since": "restart"}
    assert gateway_space.status(key)["state"] == "FAILED"
    assert [outcome(client.call(refund(key)))[0] for _ in range(2)] == ["done"] * 2
    assert len(server.calls_for(key)) == 1


def test_a_400_for_the_call_alone_is_a_doubt_and_the_session_stays(client, server):
    client.ask("ping")
    sessions = set(server.sessions)

    refused = client.call(refund(payment(), error(-32000), status=400))

    assert outcome(refused)[0] == "not_sure_if_saved"
    assert outcome(client.call(refund(payment())))[0] == "done"
    assert set(server.sessions) == sessions


@pytest.mark.parametrize("status", [400, 404])
def test_a_session_that_ends_under_a_running_tool_leaves_a_doubt(client, server, listed, status):
    """A 400 shows it by not being the one for an unknown session, and a 404 by the progress."""
    key, done = payment(), {"result": {"content": []}}
    call = refund(key, error(-32603), status=status, is_held=True)
    server.release.clear()
    client.write({"id": 1, "method": "tools/call", "params": call})
    eventually(lambda: server.calls_for(key))
    if status == 404:
        meta = {"reply": {"events": [PROGRESS, done]}}
        client.ask("tools/call", {"name": "poem", "arguments": {}, "_meta": meta})
        client.read()
    server.sessions.clear()
    server.status_for_unknown_session = status

    server.release.set()

    assert outcome(client.read()["result"])[0] == "not_sure_if_saved"
    assert outcome(client.call(refund(payment())))[0] == "done"


def test_another_request_goes_on_in_a_session_that_is_set_up_like_the_last(client, server):
    client.ask("logging/setLevel", {"level": "info"})
    for method, uri in ("subscribe", "a:"), ("subscribe", "b:"), ("unsubscribe", "a:"):
        client.ask(f"resources/{method}", {"uri": uri})
    server.sessions.clear()

    assert client.ask("ping")["result"] == {}

    assert list(server.sessions.values()) == [
        ["notifications/initialized", "logging/setLevel", "resources/subscribe", "ping"]
    ]


@pytest.mark.parametrize(
    ("answer", "reply"),
    [
        (SIGN_IN, {}),
        (error(-32000), {"status": 401}),
        (
            error(-32000),
            {"status": 403, "headers": {"WWW-Authenticate": 'Bearer error="insufficient_scope"'}},
        ),
    ],
)
def test_a_refusal_before_the_tool_did_not_run_and_keeps_its_data(
    client, gateway_space, answer, reply
):
    key = payment()

    refused = client.call(refund(key, answer, **reply))

    assert outcome(refused) == ("did_not_run", "Failed")
    assert refused["_meta"][OUTCOME]["error"] == answer["error"]
    assert "shop.example" not in str(gateway_space.effect(key))
    assert outcome(client.call(refund(key)))[0] == "done"


@pytest.mark.parametrize(
    ("events", "status"),
    [
        *(([error(code)], 200) for code in (-32600, -32601, -32700, -32021, -32042)),
        # Before the revision that defines these two, they are a server's own.
        ([error(-32020)], 400),
        ([error(-32022, supported=[])], 400),
        *(([error(-32000)], status) for status in (403, 429, 502)),
        ([PROGRESS, SIGN_IN], 200),
        ([{"id": "q", "method": "roots/list"}, SIGN_IN], 200),
    ],
)
def test_any_other_refusal_is_a_doubt(client, gateway_space, events, status):
    key = payment()

    client.write({"id": 1, "method": "tools/call", "params": refund(key, *events, status=status)})
    *_, reply = (client.read() for _ in events)

    assert outcome(reply["result"]) == ("not_sure_if_saved", "OutcomeUnknown")
    assert reply["result"]["_meta"][OUTCOME]["error"] == events[-1]["error"]
    assert gateway_space.status(key)["state"] == "AMBIGUOUS"


@pytest.mark.parametrize(
    ("answer", "state"),
    [
        (error(-32020), "FAILED"),
        (error(-32022, supported=["2025-11-25"]), "FAILED"),
        (error(-32022, supported=[REVISION]), "AMBIGUOUS"),
        (error(-32022), "AMBIGUOUS"),
    ],
)
def test_a_refusal_of_a_header_or_a_revision_must_be_about_this_request(
    client, gateway_space, answer, state
):
    call = refund(key := payment(), answer, status=400)

    client.ask("tools/call", call | {"_meta": call["_meta"] | ENVELOPE})

    assert gateway_space.status(key)["state"] == state


def test_a_retry_has_the_header_that_a_new_release_of_the_server_asks_for(client, server, listed):
    def call(*events, **reply):
        params = refund(key, *events, **reply)
        return outcome(client.call(params | {"_meta": params["_meta"] | ENVELOPE}))[0]

    key, mirrored = payment(), {"payment": {"type": "string", "x-mcp-header": "Payment"}}
    client.ask("tools/list")
    server.tools = [{"name": "refund", "inputSchema": {"type": "object", "properties": mirrored}}]

    assert [call(error(-32020), status=400), call()] == ["did_not_run", "done"]
    assert [sent["headers"]["Mcp-Param-Payment"] for sent in server.calls_for(key)] == [None, key]


def test_a_client_that_can_open_a_link_gets_the_error_that_it_acts_on(client, gateway_space):
    key = payment()
    client.initialize({"elicitation": {"url": {}}})

    refusal = client.ask("tools/call", refund(key, SIGN_IN))["error"]

    client.initialize()
    assert (refusal["code"], refusal["data"]["elicitations"]) == (-32042, [LINK])
    assert refusal["data"][OUTCOME]["outcome"] == "did_not_run"
    assert gateway_space.status(key)["state"] == "FAILED"


@pytest.mark.parametrize("before", [[], [PROGRESS]], ids=["JSON", "a stream"])
def test_half_an_emoji_does_not_lose_a_reply(client, server, before):
    key, done = payment(), {"result": {"content": [{"type": "text", "text": "😀 <half>"}]}}

    client.write({"id": 1, "method": "tools/call", "params": refund(key, *before, done)})
    *_, reply = (client.read() for _ in range(len(before) + 1))

    for result in (reply["result"], client.call(refund(key))):
        assert (outcome(result)[0], result["content"][0]["text"]) == ("done", "😀 \ufffd")
    assert len(server.calls_for(key)) == 1


def test_half_an_emoji_in_a_call_is_replaced_unless_it_is_in_the_key(client, server):
    call = refund(key := payment())
    call["arguments"]["text"] = "😀 \ud83d"

    assert outcome(client.call(call))[0] == "done"
    assert [sent["arguments"]["text"] for sent in server.calls_for(key)] == ["😀 \ufffd"]
    assert outcome(client.call(refund(f"{key}\ud83d"))) == ("did_not_run", "InvalidKey")
    assert server.calls_for(f"{key}\ufffd") == []


@pytest.fixture(scope="module")
def post(gateway_space, server):
    """Sends a message to a gateway that listens."""

    def post(message, session=None):
        headers = ACCEPT | ({"Mcp-Session-Id": session} if session else {})
        body = json.dumps({"jsonrpc": "2.0"} | message)
        return http.post(url, content=body, headers=headers | {"Content-Type": "application/json"})

    command = harness.command(gateway_space, [server.url], "--listen", "0")
    with (
        harness.running(command, gateway_space.environment()) as gateway,
        httpx2.Client(timeout=60) as http,
    ):
        url = harness.url_of(gateway)
        yield post


def test_half_an_emoji_in_a_call_over_http_is_replaced(post, server):
    call = refund(key := payment())
    call["arguments"]["text"] = "😀 \ud83d" * 20_000
    session = post(INITIALIZE).headers["Mcp-Session-Id"]

    post({"id": 2, "method": "tools/call", "params": call}, session).raise_for_status()

    assert [sent["arguments"]["text"] for sent in server.calls_for(key)] == ["😀 \ufffd" * 20_000]


def test_the_oldest_idle_session_makes_room_and_a_busy_one_stays(post):
    def opened():
        return post(INITIALIZE).raise_for_status().headers["Mcp-Session-Id"]

    def is_open(session):
        return post({"id": 2, "method": "ping"}, session).status_code == 200

    question = {"result": {"resultType": "input_required"}}
    busy = opened()
    post({"id": 2, "method": "tools/call", "params": refund(payment(), question)}, busy)
    used, oldest, next_oldest, *_ = (opened() for _ in range(MAX_SESSIONS - 1))
    assert is_open(used)
    assert post({"id": 2, "method": "ping"}).status_code == 400

    newest = opened()

    assert not is_open(oldest)
    assert all(map(is_open, (busy, used, next_oldest, newest)))
