"""The real command, before a server, under the executor's role."""

import json
import secrets
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import yaml
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.types import CreateMessageResult, ElicitResult, TextContent

SHOP = [sys.executable, str(Path(__file__).with_name("shop_server.py"))]
SCRIPTED = [sys.executable, str(Path(__file__).with_name("scripted_server.py"))]
OUTCOME = "io.kubeffect/outcome"
OWN = ["kubeffect_status", "kubeffect_reconcile", "kubeffect_run_outcome"]
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
ACCEPT = {"Accept": "application/json, text/event-stream"}

_REFUND = {"action": "shop.refund", "key": "{payment}"}
TOOLS = [
    _REFUND
    | {
        "name": "refund",
        "ignore": ["note"],
        "notExecutedErrors": ["Error executing tool refund: Declined"],
    },
    _REFUND | {"name": "hasty_refund", "timeout": "2s"},
    _REFUND | {"name": "silent_refund", "action": "shop.silent", "timeout": "2s"},
    _REFUND | {"name": "checked_refund", "action": "shop.checked"},
    _REFUND | {"name": "asked_refund", "action": "shop.asked"},
    _REFUND | {"name": "confirmed_refund", "action": "shop.asked"},
    {"name": "dated_refund", "action": "shop.dated", "key": "refund:{order}", "ignore": ["then"]},
    *({"name": name, "passThrough": True} for name in ("poem", "environment", "grow")),
]


def payment():
    return f"pay-{secrets.token_hex(4)}"


def command(space, server, /, *flags, **config):
    file = space.directory / f"{secrets.token_hex(4)}.yaml"
    file.write_text(yaml.safe_dump({"tools": TOOLS, "timeout": "2m"} | config))
    return [sys.executable, "-m", "kubeffect", "mcp", "--config", str(file), *flags, "--", *server]


def over_stdio(command, environment):
    return StdioServerParameters(command=command[0], args=command[1:], env=environment)


@contextmanager
def running(command, environment):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()


def url_of(gateway):
    line = gateway.stderr.readline()
    assert "Listening on" in line, line + gateway.stderr.read()
    return line.split()[-1]


def outcome(result):
    """It also checks that the model is told what programs are."""
    result = result if isinstance(result, dict) else result.model_dump(by_alias=True)
    said = result["_meta"][OUTCOME]
    assert json.loads(result["content"][-1]["text"]) == {"kubeffect": said}
    is_final = said["reason"] == "PermanentlyRefused"
    assert said["safe_to_retry"] is (said["outcome"] == "did_not_run" and not is_final)
    return said["outcome"], said["reason"]


class Agent:
    """The official client, for tests that are not async."""

    def __init__(self, portal, client, answers):
        self.answers = answers
        self.portal = portal
        self.client = client

    def start(self, tool, arguments=None, **options):
        return self.portal.start_task_soon(
            lambda: self.client.call_tool(tool, arguments, **options)
        )

    def call(self, tool, arguments=None, **options):
        return self.start(tool, arguments, **options).result()

    def refund(self, key, tool="refund", **arguments):
        return self.call(tool, {"payment": key, "amount": 5} | arguments)


@contextmanager
def agent_of(server, mode="auto"):
    async def elicit(*_):
        usual = {"action": "accept", "content": {"amount": 7}}
        return ElicitResult(**(answers.pop(0) if answers else usual))

    async def sample(*_):
        poem = TextContent(type="text", text="Roses")
        return CreateMessageResult(role="assistant", content=poem, model="test")

    answers = []
    client = Client(
        server, mode=mode, elicitation_callback=elicit, sampling_callback=sample, cache=None
    )
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Agent(portal, client, answers)


class RawClient:
    """A client that can send what the official one would not."""

    def __init__(self, process):
        self.process = process

    def write(self, message):
        whole = {"jsonrpc": "2.0", **message} if isinstance(message, dict) else message
        print(json.dumps(whole), file=self.process.stdin, flush=True)

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, method, params=None):
        self.write({"id": "asked", "method": method, "params": params or {}})
        return self.read()

    def initialize(self, capabilities=None):
        self.ask("initialize", INITIALIZE["params"] | {"capabilities": capabilities or {}})
        self.write({"method": "notifications/initialized"})

    def call(self, params):
        return self.ask("tools/call", params)["result"]

    def seen(self):
        """What the scripted server has received since it was last asked."""
        return self.ask("test/seen")["result"]["seen"]
