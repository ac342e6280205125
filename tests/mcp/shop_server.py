"""An MCP server on the official SDK, which knows nothing of kubeffect. It acts on the provider."""

import json
import os
import socket
import sys
from datetime import datetime
from typing import Annotated
from urllib.request import urlopen
from uuid import UUID

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, Resolve, Sample
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CreateMessageResult, SamplingMessage, TextContent
from pydantic import BaseModel, Field

server = MCPServer("shop", log_level="CRITICAL")


class Refund(BaseModel):
    id: str
    receipt: str = ""


class Amount(BaseModel):
    amount: int


async def act(payment, amount):
    def post():
        body = json.dumps({"payment": payment, "amount": amount}).encode()
        with urlopen(f"{os.environ['PROVIDER']}/refunds", body) as reply:
            return json.load(reply)["id"]

    return await anyio.to_thread.run_sync(post, abandon_on_cancel=True)


@server.tool()
async def refund(
    payment: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Payment"})],
    amount: int,
    ctx: Context,
    then: str = "",
    receipt_bytes: int = 0,
    note: str = "",
) -> Refund:
    if amount == 13:
        raise ToolError("Declined: unlucky")
    await ctx.report_progress(1, 2, payment)
    refund_id = await act(payment, amount)
    if then == "fail":
        raise ToolError("The receipt could not be printed.")
    if then == "exit":
        os._exit(1)
    return Refund(id=refund_id, receipt="x" * receipt_bytes)


server.tool("hasty_refund")(refund)
server.tool("silent_refund")(refund)
server.tool("checked_refund")(refund)
server.tool("unlisted_refund")(refund)
server.tool("kubeffect_status")(refund)


def how_much():
    return Elicit("How much?", Amount)


@server.tool()
async def asked_refund(payment: str, answer: Annotated[Amount, Resolve(how_much)]) -> Refund:
    return Refund(id=await act(payment, answer.amount))


class Confirmation(BaseModel):
    confirm: bool


def are_you_sure():
    return Elicit("Refund it?", Confirmation)


@server.tool()
async def confirmed_refund(
    payment: str, answer: Annotated[ElicitationResult[Confirmation], Resolve(are_you_sure)]
) -> str:
    if answer.action != "accept" or not answer.data.confirm:
        return "declined"
    return await act(payment, 5)


class Slot(BaseModel):
    at: datetime


@server.tool()
async def dated_refund(order: UUID, slot: Slot, then: str = "") -> str:
    refund_id = await act(str(order), slot.at.isoformat())
    if then == "fail":
        raise ToolError("The receipt could not be printed.")
    return refund_id


def a_poem():
    asked = SamplingMessage(role="user", content=TextContent(type="text", text="A poem"))
    return Sample([asked], max_tokens=9)


@server.tool()
def poem(sampled: Annotated[CreateMessageResult, Resolve(a_poem)]) -> str:
    return sampled.content.text


@server.tool()
def environment() -> dict[str, str]:
    return dict(os.environ)


@server.tool()
async def grow(ctx: Context) -> str:
    server.tool("late_refund")(refund)
    await ctx.notify_tools_changed()
    return "grown"


@server.resource("shop://terms")
def terms() -> str:
    return "No refunds twice."


@server.prompt()
def greeting(name: str) -> str:
    return f"Greet {name}."


if sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run(
        [listener]
    )
else:
    server.run()
