"""Starting the gateway."""

import asyncio
import logging
import signal

from kubeffect.mcp import http_server, stdio
from kubeffect.mcp.http_server import HttpEndpoint
from kubeffect.mcp.relay import Gateway


def run(gateway: Gateway, endpoint: HttpEndpoint | None) -> None:
    # The SDK logs what it cannot parse, which may be a call's arguments or its result.
    logging.getLogger("mcp").setLevel(logging.CRITICAL)
    asyncio.run(_serve(gateway, endpoint))


async def _serve(gateway: Gateway, endpoint: HttpEndpoint | None) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await (http_server.serve(gateway, endpoint, stop) if endpoint else stdio.serve(gateway, stop))
