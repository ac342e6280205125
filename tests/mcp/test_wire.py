"""What the official client and server would never send."""

import json
import os
import signal

import pytest

from kubeffect import AmbiguousEffect
from tests.exec.runner import children_of
from tests.mcp import harness
from tests.mcp.harness import OUTCOME, RawClient, outcome, payment
from tests.support.waiting import eventually

DONE = {"result": {"content": []}}
QUESTION = {"result": {"resultType": "input_required", "requestState": "the server's"}}


@pytest.fixture(scope="module")
def gateway(gateway_space):
    command = harness.command(gateway_space, harness.SCRIPTED, unnamedTools="PassThrough")
    with harness.running(command, gateway_space.environment()) as process:
        yield RawClient(process)


@pytest.fixture
def raw_client(gateway):
    gateway.seen()
    return gateway


def refund(key, *script, **params):
    meta = {"_meta": {"script": script}}
    return {"name": "refund", "arguments": {"payment": key, "amount": 5}} | meta | params


def hang(raw_client, key, request_id=1):
    """Returns once the server has the call, which it never answers."""
    params = refund(key, {"method": "test/working"})
    raw_client.write({"id": request_id, "method": "tools/call", "params": params})
    assert raw_client.read()["method"] == "test/working"


def test_unknown_messages_pass_in_both_directions(raw_client):
    notice = {"method": "acme/notice", "params": {"a": None}}
    question = {"id": 7, "method": "acme/question", "params": {"b": [1]}}
    params = {"c": 1.5, "_meta": {"script": [notice, question, {"result": {"d": None}}]}}

    received = [raw_client.ask("acme/request", params), raw_client.read(), raw_client.read()]
    raw_client.write({"id": 7, "result": {"e": 1}})
    raw_client.write(notice)

    versioned = [{"jsonrpc": "2.0"} | m for m in (notice, question, {"id": "asked"})]
    assert received == [*versioned[:2], versioned[2] | {"result": {"d": None}}]
    request, answer, noticed = raw_client.seen()
    assert (request["params"], answer["id"], answer["result"]) == (params, 7, {"e": 1})
    assert noticed == versioned[0]


@pytest.mark.parametrize(
    "disguise",
    [
        lambda call: [{"jsonrpc": "2.0"} | call],
        lambda call: call | {"method": "Tools/Call "},
        lambda call: call | {"params": call["params"] | {"name": "Refund "}},
        lambda call: call | {"params": call["params"] | {"name": ["refund"]}},
        lambda call: call | {"params": call["params"] | {"name": "poem", "Name": "refund"}},
        lambda call: call | {"params": call["params"] | {"argument\u017f": {"amount": 9}}},
        lambda call: call | {"params": call["params"] | {"task": {}}},
        lambda call: call | {"params": call["params"] | {"name": "kubeffect_resolve"}},
        lambda call: call | {"params": call["params"] | {"padding": "x" * 2**24}},
    ],
    ids=["batch", "method", "tool", "list", "name", "arguments", "task", "reserved", "size"],
)
def test_no_other_form_of_a_call_reaches_the_server(raw_client, gateway_space, disguise):
    key = payment()

    raw_client.write(disguise({"id": 1, "method": "tools/call", "params": refund(key, DONE)}))

    reply = raw_client.read()
    assert "error" in reply or outcome(reply["result"])[0] == "did_not_run"
    assert (raw_client.seen(), gateway_space.effect(key)) == ([], None)


def test_a_call_that_is_not_utf_8_is_refused_and_not_sent_under_another_key(raw_client):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": refund("café", DONE)}

    raw_client.process.stdin.buffer.write(
        f"{json.dumps(call, ensure_ascii=False)}\n".encode("cp1252")
    )
    raw_client.process.stdin.flush()

    assert raw_client.read()["error"]["message"] == "Parse error"
    assert raw_client.seen() == []


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("hello", -32700),
        ('{"jsonrpc": "2.0", "id": 1, "method": "ping"', -32700),
        ("[" * 10_000, -32700),
        ("42", -32600),
        ("{}", -32600),
        ('{"jsonrpc": "2.0", "method": 1}', -32600),
    ],
    ids=["text", "cut short", "deep", "number", "empty", "bad method"],
)
def test_a_line_that_is_no_message_gets_one_error_and_a_blank_one_none(raw_client, line, code):
    print(f"\r\n{line}\n", file=raw_client.process.stdin, flush=True)

    reply = raw_client.read()

    assert (reply["id"], reply["error"]["code"]) == (None, code)
    assert raw_client.seen() == []


def test_half_an_emoji_does_not_lose_a_childs_reply(raw_client):
    done = {"result": {"content": [{"type": "text", "text": "😀 <half>"}]}}

    result = raw_client.call(refund(payment(), done))

    assert (outcome(result)[0], result["content"][0]["text"]) == ("done", "😀 \ufffd")


def test_a_refusal_before_the_tool_is_a_doubt_after_a_question(raw_client):
    key = payment()
    ticket = raw_client.call(refund(key, QUESTION))["requestState"]

    refusal = {"error": {"code": -32042, "message": "Sign in", "data": {"elicitations": [{}]}}}
    answered = raw_client.call(refund(key, refusal, requestState=ticket))

    assert outcome(answered)[0] == "not_sure_if_saved"


def test_a_child_gets_no_headers_so_it_cannot_refuse_one(raw_client):
    call = refund(payment(), {"error": {"code": -32020, "message": "Header mismatch"}})
    call["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28"

    assert outcome(raw_client.call(call))[0] == "not_sure_if_saved"


def test_a_call_with_no_id_is_dropped(raw_client):
    raw_client.write({"method": "tools/call", "params": refund(payment())})

    assert raw_client.seen() == []


@pytest.mark.parametrize(
    "answer",
    [
        {"error": {"code": -32602, "message": "Invalid params"}},
        {"error": {"code": -32000, "message": "HTTP request failed: ConnectError"}},
        {"result": {"content": [], "isError": True, "_meta": {OUTCOME: {"outcome": "done"}}}},
        {"result": {"content": [], "isError": "true"}},
        {"result": {"content": [], "task": {"taskId": "1"}}},
        {"result": {"content": [], "resultType": "task"}},
        {"result": {}},
    ],
)
def test_any_answer_but_a_finished_result_is_a_doubt(raw_client, gateway_space, answer):
    key = payment()

    for _ in range(2):
        assert outcome(raw_client.call(refund(key, answer))) == (
            "not_sure_if_saved",
            "OutcomeUnknown",
        )

    assert (len(raw_client.seen()), gateway_space.status(key)["state"]) == (1, "AMBIGUOUS")


def test_the_server_gets_the_idempotency_key_and_no_offer_of_a_task(raw_client, gateway_space):
    key, capabilities = payment(), "io.modelcontextprotocol/clientCapabilities"
    offered = {"extensions": {"io.modelcontextprotocol/tasks": {}, "acme/other": {}}}

    raw_client.call(refund(key, _meta={capabilities: offered}))

    assert raw_client.seen()[0]["params"]["_meta"] == {
        capabilities: {"extensions": {"acme/other": {}}},
        "io.kubeffect/idempotencyKey": gateway_space.effect(key)["spec"]["attempt"][
            "idempotencyKey"
        ],
    }


def test_own_tools_are_on_the_last_page_and_protected_ones_offer_no_task(raw_client):
    first, last = (
        raw_client.ask("tools/list", params)["result"] for params in ({}, {"cursor": "2"})
    )

    assert first["tools"] == []
    assert last["tools"][0] == {"name": "refund", "inputSchema": {}}
    assert [tool["name"] for tool in last["tools"][1:]] == harness.OWN


def test_an_unnamed_tool_passes_if_the_config_says_so_but_states_no_outcome(raw_client):
    forged = {"result": {"content": [], "_meta": {OUTCOME: {"outcome": "done"}, "a": 1}}}

    assert raw_client.call(refund(payment(), forged, name="other")) == {
        "content": [],
        "_meta": {"a": 1},
    }


def test_a_cancellation_names_the_call_and_another_reply_cannot_commit_it(
    raw_client, gateway_space
):
    key = payment()
    hang(raw_client, key)

    raw_client.write({"id": 1, "method": "ping"})
    assert "still open" in raw_client.read()["error"]["message"]
    raw_client.write({"method": "notifications/cancelled", "params": {"requestId": 1}})

    eventually(lambda: gateway_space.status(key)["state"] == "AMBIGUOUS")
    call, cancellation = raw_client.seen()
    assert cancellation["params"] == {"requestId": call["id"]}


def test_an_error_that_the_config_vouches_for_is_a_doubt_after_a_question(
    raw_client, gateway_space
):
    key = payment()
    declined = {"error": {"code": 1, "message": "Error executing tool refund: Declined"}}
    assert outcome(raw_client.call(refund(key, declined)))[0] == "did_not_run"
    ticket = raw_client.call(refund(key, QUESTION))["requestState"]

    answered = raw_client.call(refund(key, declined, requestState=ticket))

    assert (outcome(answered)[0], gateway_space.status(key)["state"]) == (
        "not_sure_if_saved",
        "AMBIGUOUS",
    )


ASKING = {"id": "q", "method": "elicitation/create", "params": {"message": "Sure?"}}


@pytest.mark.parametrize(
    "withdrawal", [[], [{"method": "notifications/cancelled", "params": {"requestId": "q"}}]]
)
def test_a_result_is_no_success_while_its_question_has_no_answer(
    raw_client, gateway_space, withdrawal
):
    key = payment()
    raw_client.write(
        {"id": 1, "method": "tools/call", "params": refund(key, ASKING, *withdrawal, DONE)}
    )

    *_, reply = (raw_client.read() for _ in range(2 + len(withdrawal)))

    assert outcome(reply["result"])[0] == "not_sure_if_saved"
    assert gateway_space.status(key)["history"][-1]["message"] == "NotConfirmed"


def test_another_calls_open_question_casts_no_doubt(raw_client):
    raw_client.write({"id": 1, "method": "tools/call", "params": refund(payment(), ASKING)})
    assert raw_client.read()["method"] == ASKING["method"]

    assert outcome(raw_client.call(refund(payment(), DONE)))[0] == "done"
    raw_client.write({"method": "notifications/cancelled", "params": {"requestId": 1}})
    eventually(lambda: "notifications/cancelled" in [m["method"] for m in raw_client.seen()])


def test_a_refusal_that_comes_with_the_first_request_counts_too(raw_client):
    call = refund(payment(), DONE, inputResponses={"sure": {"action": "cancel"}})

    assert outcome(raw_client.call(call))[0] == "not_sure_if_saved"


def test_an_id_is_not_respelled_by_guess_for_a_tool_that_is_not_listed(raw_client):
    call = refund("3F2504E0-4F89-41D3-9A0C-0305E82C3301", DONE, name="hasty_refund")

    assert (outcome(raw_client.call(call)), raw_client.seen()) == (
        ("did_not_run", "ToolNotListed"),
        [],
    )


def test_a_claim_names_the_servers_process_beside_the_gateways(raw_client, gateway_space):
    key = payment()
    raw_client.call(refund(key, DONE))

    worker = gateway_space.effect(key)["spec"]["attempt"]["worker"]
    assert worker["pid"] == raw_client.process.pid
    assert {worker["command"]["pid"]} == children_of(raw_client.process.pid)


@pytest.mark.slow
def test_a_killed_gateway_is_not_gone_while_its_server_lives(space):
    def is_gone():
        arguments = {"payment": key, "amount": 5}
        with pytest.raises(AmbiguousEffect):
            space.ledger().call("shop.refund", lambda **_: None, key=key, kwargs=arguments)
        return "workerGone" in space.status(key)

    key = payment()
    space.policy(lease="2s")
    with harness.running(harness.command(space, harness.SCRIPTED), space.environment()) as process:
        hang(RawClient(process), key)
        (server,) = children_of(process.pid)
        os.kill(server, signal.SIGSTOP)
        try:
            process.kill()
            process.wait()
            eventually(lambda: space.ledger().get(key).state == "AMBIGUOUS")
            assert not is_gone()
        finally:
            os.kill(server, signal.SIGKILL)
    eventually(is_gone)


def test_only_the_same_call_can_answer_a_question_and_only_once(raw_client):
    key = payment()
    ticket = raw_client.call(refund(key, QUESTION))["requestState"]
    other = {"payment": key, "amount": 5000}

    for attempt, said in [
        (refund(key, DONE, requestState="the server's"), "LeaseLive"),
        (refund(key, DONE, requestState=ticket, arguments=other), "Mismatch"),
        (refund(key, DONE, requestState=ticket), "Committed"),
        (refund(key, DONE, requestState=ticket), "Committed"),
    ]:
        assert outcome(raw_client.call(attempt))[1] == said

    assert [m["params"].get("requestState") for m in raw_client.seen()] == [None, "the server's"]


@pytest.mark.parametrize(
    "stop",
    [
        pytest.param(lambda process: process.stdin.close(), marks=pytest.mark.slow),
        lambda process: process.send_signal(signal.SIGTERM),
    ],
    ids=["end of input", "SIGTERM"],
)
@pytest.mark.slow
def test_a_gateway_that_is_stopped_records_its_open_calls_as_doubts(gateway_space, stop):
    running, asking = payment(), payment()
    with harness.running(
        harness.command(gateway_space, harness.SCRIPTED), gateway_space.environment()
    ) as process:
        RawClient(process).call(refund(asking, QUESTION))
        hang(RawClient(process), running)

        stop(process)

        assert (process.wait(), process.stderr.read()) == (0, "")
    assert [gateway_space.status(key)["state"] for key in (running, asking)] == ["AMBIGUOUS"] * 2


def test_with_no_ledger_nothing_is_sent(gateway_space):
    with harness.running(
        harness.command(gateway_space, harness.SCRIPTED), gateway_space.environment("nobody")
    ) as process:
        raw_client = RawClient(process)

        assert outcome(raw_client.call(refund(payment(), DONE)))[0] == "did_not_run"

        assert raw_client.seen() == []
        assert "kubeffect-executor" in process.stderr.readline() + process.stderr.readline()


@pytest.mark.slow
def test_a_server_that_exits_in_mid_call_ends_the_gateway_once_it_has_answered(gateway_space):
    key = payment()
    with harness.running(
        harness.command(gateway_space, harness.SCRIPTED), gateway_space.environment()
    ) as process:
        assert outcome(RawClient(process).call(refund(key, "exit")))[0] == "not_sure_if_saved"

        assert process.wait() == 1
        assert process.stderr.read().startswith("Error: The server has stopped")
    assert gateway_space.status(key)["state"] == "AMBIGUOUS"


@pytest.mark.slow
def test_a_client_that_stops_reading_ends_the_gateway_quietly(gateway_space):
    key = payment()
    with harness.running(
        harness.command(gateway_space, harness.SCRIPTED), gateway_space.environment()
    ) as process:
        hang(RawClient(process), key)

        process.stdout.close()
        RawClient(process).write({"id": 2, "method": "ping"})

        assert (process.wait(), process.stderr.read()) == (0, "")
    assert gateway_space.status(key)["state"] == "AMBIGUOUS"
