"""Starting the proxy, and stopping it without losing an outcome."""

import asyncio
import gc
import logging
import os
import signal
import socket
from datetime import timedelta

import uvicorn

from kubeffect.core.policy.evaluation import Denial
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import LedgerUnavailable, SetupError
from kubeffect.listening import Address, allow_many_connections
from kubeffect.proxy import limits, metrics, traces
from kubeffect.proxy.app import App
from kubeffect.proxy.config import ProxyConfig
from kubeffect.proxy.connections import Connection
from kubeffect.proxy.delivery import READER_SECONDS
from kubeffect.proxy.upstream import Upstream

log = logging.getLogger("kubeffect")

TOKEN_VARIABLE = "KUBEFFECT_PROXY_TOKEN"
# Longer than clients and load balancers keep a connection idle, so that it is they who close it.
_IDLE_SECONDS = 620
_REPORTING_SECONDS = 3


def run(
    config: ProxyConfig,
    ledger: LedgerContext,
    address: Address,
    metrics_address: Address | None,
    grace: timedelta,
) -> None:
    token = os.fsencode(os.environ.get(TOKEN_VARIABLE, "").strip())
    if not (token or address.ip.is_loopback):
        raise SetupError(
            f"Whoever reaches {address.ip} could use up keys and read stored replies. Set "
            f"{TOKEN_VARIABLE}, and have callers send it in the header Kubeffect-Token."
        )
    # These quote what they cannot parse.
    for name in ("python_multipart", "opentelemetry.trace"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    allow_many_connections()
    traces.export_if_configured()
    upstream = Upstream(config)
    server = uvicorn.Server(
        uvicorn.Config(
            App(config, ledger, upstream, token),
            interface="asgi3",
            http=Connection,  # On h11, since the other parser takes headers of any size.
            h11_max_incomplete_event_size=4 * limits.MAX_HEADER_BYTES,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,  # A query may hold a credential.
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=int(grace.total_seconds()),
        )
    )
    # uvicorn hears these only once it has started, and sends them again when it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    with address.listen() as listener:
        _drop_stalled_readers(listener)
        _read_policies(config, ledger)
        if metrics_address:
            log.info("Metrics are at %s", metrics.serve(metrics_address))
        log.info("Listening on %s, for %s", address.url(listener), config.shown_upstream)
        gc.freeze()  # Or each full collection stops all requests, to look through the modules.
        asyncio.run(_serve(server, listener, upstream))


async def _serve(server: uvicorn.Server, listener: socket.socket, upstream: Upstream) -> None:
    serving = asyncio.create_task(server.serve([listener]))
    # From Python 3.12, uvicorn waits for open connections even after a second Ctrl-C.
    while not (serving.done() or server.force_exit):
        await asyncio.wait([serving], timeout=0.2)
    if serving.done():
        serving.result()
    # The grace has ended, or a second Ctrl-C has cut it short. Each request now reports its end.
    if unfinished := set(server.server_state.tasks):
        for task in unfinished:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(unfinished, timeout=_REPORTING_SECONDS)
    await upstream.close()


def _drop_stalled_readers(listener: socket.socket) -> None:
    """Closing a connection waits until its caller has read all, which may be never."""
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * READER_SECONDS)


def _read_policies(config: ProxyConfig, ledger: LedgerContext) -> None:
    """It starts whatever this finds, since the ledger and its policies may come later."""
    try:
        with ledger.explained():
            ledger.user()
            ledger.policies.refresh(ledger.deadline())
    except LedgerUnavailable as error:
        log.warning("Protected routes get 503 until this is mended: %s", error)
        return
    for action in sorted({route.action for route in config.routes if route.action}):
        if isinstance(denial := ledger.policies.governing(action), Denial):
            log.warning("Requests of %s get 403: %s", action, denial.message)
