"""Stdio and HTTP on both sides, with a handshake and without one."""

import asyncio
import json
import os
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx2
import pytest

from kubeffect.cli.options import listen_address
from kubeffect.mcp import http_server
from kubeffect.mcp.config import GatewayConfig
from kubeffect.mcp.relay import Gateway
from tests.mcp import harness
from tests.mcp.harness import ACCEPT, INITIALIZE, RawClient, outcome, payment
from tests.support.waiting import eventually

# Not "auto": on a busy machine its probe times out, and the client falls back to a handshake.
SESSIONLESS = "2026-07-28"
MODERN = {"MCP-Protocol-Version": SESSIONLESS}


@pytest.fixture(scope="module")
def gateway_to_child(gateway_space, shared_provider):
    command = harness.command(
        gateway_space, harness.SHOP, "--listen", "0", server={"environment": ["PROVIDER"]}
    )
    with harness.running(
        command, gateway_space.environment() | {"PROVIDER": shared_provider.url}
    ) as gateway:
        yield harness.url_of(gateway)


@pytest.fixture(scope="module")
def gateway_to_url(gateway_space, shared_provider):
    with harness.running(
        [*harness.SHOP, "http"], os.environ | {"PROVIDER": shared_provider.url}
    ) as server:
        command = harness.command(
            gateway_space, [server.stdout.readline().strip()], "--listen", "0"
        )
        with harness.running(command, gateway_space.environment()) as gateway:
            yield harness.url_of(gateway)


@pytest.fixture(
    scope="module",
    params=[
        (f, mode)
        for f in ("gateway_to_child", "gateway_to_url")
        for mode in (SESSIONLESS, "legacy")
    ],
    ids="-".join,
)
def agent(request):
    gateway, mode = request.param
    with harness.agent_of(request.getfixturevalue(gateway), mode) as agent:
        assert (agent.client.protocol_version == "2026-07-28") is (mode == SESSIONLESS)
        yield agent


def test_resources_prompts_sampling_and_elicitation_pass(agent, shared_provider):
    run, client, key = agent.portal.call, agent.client, payment()

    assert run(client.read_resource, "shop://terms").contents[0].text == "No refunds twice."
    assert run(client.get_prompt, "greeting", {"name": "Ü"}).messages[0].content.text == "Greet Ü."
    assert agent.call("poem").content[0].text == "Roses"
    assert outcome(agent.call("asked_refund", {"payment": key})) == ("done", "Committed")
    assert shared_provider.count(key) == 1


def test_a_confirmation_that_was_not_given_is_not_done_and_not_replayed(agent, shared_provider):
    def call(key, **answer):
        agent.answers[:] = [answer]
        said = outcome(agent.call("confirmed_refund", {"payment": key}))[0]
        agent.answers.clear()
        return said, shared_provider.count(key)

    declined, unticked, confirmed = payment(), payment(), payment()
    yes = {"action": "accept", "content": {"confirm": True}}

    assert call(declined, action="decline") == call(declined, **yes) == ("not_sure_if_saved", 0)
    assert call(unticked, action="accept", content={"confirm": False}) == ("not_sure_if_saved", 0)
    assert call(confirmed, **yes) == ("done", 1)


def test_a_call_reports_progress_and_runs_once(agent, shared_provider):
    key, progress = f"{payment()} é", []

    async def note(*step):
        progress.append(step)

    for _ in range(2):
        result = agent.call("refund", {"payment": key, "amount": 5}, progress_callback=note)
        assert outcome(result) == ("done", "Committed")

    assert eventually(lambda: progress) == [(1, 2, key)]
    assert shared_provider.count(key) == 1


def test_a_cancelled_call_is_a_doubt(agent, gateway_space, shared_provider, withheld_replies):
    key = payment()
    call = agent.start("refund", {"payment": key, "amount": 5})
    eventually(lambda: shared_provider.count(key))

    call.cancel()

    eventually(lambda: gateway_space.status(key)["state"] == "AMBIGUOUS")
    assert outcome(agent.refund(key))[0] == "not_sure_if_saved"
    assert shared_provider.count(key) == 1


def test_clients_that_share_a_server_get_their_own_progress(
    gateway_to_child, shared_provider, withheld_replies
):
    keys, progress = [payment(), payment()], [[], []]

    def start(agent, index):
        async def note(*step):
            progress[index].append(step[2])

        arguments = {"payment": keys[index], "amount": 5}
        return agent.start("refund", arguments, progress_callback=note)

    with (
        harness.agent_of(gateway_to_child, SESSIONLESS) as one,
        harness.agent_of(gateway_to_child, SESSIONLESS) as other,
    ):
        calls = [start(one, 0), start(other, 1)]
        eventually(lambda: all(map(shared_provider.count, keys)) and all(progress))
        shared_provider.answers_writes.set()
        assert [outcome(call.result())[0] for call in calls] == ["done"] * 2

    assert progress == [[key] for key in keys]


def test_a_subscription_hears_of_a_change(gateway_to_child):
    async def hear(client):
        async with client.listen(tools_list_changed=True) as changes:
            await client.call_tool("grow")
            return await anext(aiter(changes))

    with harness.agent_of(gateway_to_child, SESSIONLESS) as agent:
        assert type(agent.portal.call(hear, agent.client)).__name__ == "ToolsListChanged"


def test_a_server_that_dies_in_mid_call_leaves_a_doubt_and_is_started_again(
    gateway_to_child, shared_provider
):
    key = payment()
    with harness.agent_of(gateway_to_child, SESSIONLESS) as agent:
        for _ in range(2):
            assert outcome(agent.refund(key, then="exit"))[0] == "not_sure_if_saved"
        assert outcome(agent.refund(payment()))[0] == "done"
    assert shared_provider.count(key) == 1


@pytest.mark.parametrize("revision", [{}, MODERN], ids=["handshake", "none"])
@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({"Host": "rebound.example"}, INITIALIZE, 421),
        ({"Origin": "http://rebound.example"}, INITIALIZE, 403),
        ({}, [INITIALIZE], 400),
        ({}, {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, 400),
    ],
    ids=["host", "origin", "batch", "no session or envelope"],
)
def test_bad_http_requests_are_refused(gateway_to_url, revision, headers, body, status):
    reply = httpx2.post(gateway_to_url, json=body, headers=ACCEPT | revision | headers, timeout=60)

    assert reply.status_code == status


@pytest.mark.slow
def test_a_token_and_a_host_name_are_checked(gateway_space):
    command = harness.command(
        gateway_space, harness.SCRIPTED, "--listen", "0", "--allow-host", "gateway.example"
    )
    with harness.running(
        command, gateway_space.environment() | {"KUBEFFECT_MCP_TOKEN": "right"}
    ) as gateway:
        url = harness.url_of(gateway)

        def status(token):
            headers = ACCEPT | {"Host": "gateway.example", "Authorization": token}
            return httpx2.post(url, json=INITIALIZE, headers=headers, timeout=60).status_code

        assert url.startswith("http://127.0.0.1:")
        assert [*map(status, ("", "Bearer wrong", "Bearer right"))] == [401, 401, 200]
        gateway.terminate()
        assert (gateway.wait(), gateway.stderr.read()) == (0, "")


class Vanishing(BaseHTTPRequestHandler):
    """It stops listening once it has a call, so that the next connection is refused."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if message["method"] == "tools/call":
            self.server.calls.append(self.headers["Authorization"])
            self.server.server_close()
            self.wfile.write(self.server.last_words)
        else:
            self.send_error(404)

    def log_message(self, *_):
        pass


@contextmanager
def vanishing(last_words):
    def serve():
        while not server.calls:
            server.handle_request()

    with HTTPServer(("127.0.0.1", 0), Vanishing) as server:
        server.calls, server.last_words = [], last_words
        threading.Thread(target=serve, daemon=True).start()
        yield server


@pytest.mark.parametrize(
    ("last_words", "afterwards"),
    [
        (b"HTTP/1.0 307 \r\nLocation: /mcp\r\n\r\n", "not_sure_if_saved"),
        (
            b"HTTP/1.0 200 \r\nContent-Type: text/event-stream\r\n\r\nid: 1\nretry: 1\ndata:\n\n",
            "did_not_run",
        ),
    ],
    ids=["after a redirect", "when resuming"],
)
@pytest.mark.slow
def test_a_refused_connection_did_not_run_only_if_it_was_the_first(
    gateway_space, last_words, afterwards
):
    def call(key):
        return outcome(RawClient(gateway).call({"name": "refund", "arguments": {"payment": key}}))[
            0
        ]

    sent, unsent = payment(), payment()
    with vanishing(last_words) as server:
        access = {"headersFromEnvironment": {"Authorization": "SHOP_AUTH"}}
        command = harness.command(
            gateway_space, [f"http://127.0.0.1:{server.server_port}/mcp"], server=access
        )
        with harness.running(
            command, gateway_space.environment() | {"SHOP_AUTH": "Bearer hush"}
        ) as gateway:
            assert (call(sent), call(unsent)) == ("not_sure_if_saved", afterwards)

    assert server.calls == ["Bearer hush"]
    assert gateway_space.status(sent)["state"] == "AMBIGUOUS"
    assert (gateway_space.status(unsent)["state"] == "FAILED") is (afterwards == "did_not_run")


@pytest.mark.slow
@pytest.mark.parametrize("mode", [SESSIONLESS, "legacy"])
def test_a_listening_gateway_that_is_stopped_lets_a_running_call_end(
    gateway_space, shared_provider, withheld_replies, mode
):
    key = payment()
    command = harness.command(
        gateway_space, harness.SHOP, "--listen", "0", server={"environment": ["PROVIDER"]}
    )
    with harness.running(
        command, gateway_space.environment() | {"PROVIDER": shared_provider.url}
    ) as gateway:
        url = harness.url_of(gateway)
        with harness.agent_of(url, mode) as agent:
            agent.portal.call(agent.client.list_tools)  # Or it would, once the gateway has gone.
            call = agent.start("refund", {"payment": key, "amount": 5})
            eventually(lambda: shared_provider.count(key))

            gateway.terminate()
            eventually(lambda: not is_listening(url))
            shared_provider.answers_writes.set()

            assert (outcome(call.result())[0], gateway.wait()) == ("done", 0)
        assert gateway.stderr.read() == ""
    assert gateway_space.status(key)["state"] == "COMMITTED"


def test_a_stop_that_comes_before_the_http_server_has_started_is_not_lost(caplog):
    async def serve():
        (stop := asyncio.Event()).set()
        gateway = Gateway(
            GatewayConfig(tools=()), records=None, server=SimpleNamespace(is_child=False)
        )
        await asyncio.wait_for(http_server.serve(gateway, endpoint, stop), 60)

    endpoint = http_server.HttpEndpoint(listen_address("0"), ())
    with caplog.at_level("INFO", "kubeffect"):
        asyncio.run(serve())

    (url,) = (line.split()[-1] for line in caplog.messages if line.startswith("Listening on"))
    assert not is_listening(url)


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx2.URL(url).port)) == 0
