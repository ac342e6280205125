"""Starting the inbox, for one person or for many."""

import logging
import signal
import socket
import threading
import webbrowser
from collections.abc import Callable
from functools import partial

import uvicorn

from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import SetupError
from kubeffect.inbox import app
from kubeffect.inbox.config import InboxConfig
from kubeffect.inbox.connections import Connection
from kubeffect.inbox.signin.link import LinkSignIn
from kubeffect.inbox.visit import OPERATOR_SECONDS, Inbox
from kubeffect.listening import Address, allow_many_connections
from kubeffect.services import query

log = logging.getLogger("kubeffect")

# Longer than a load balancer keeps a connection idle, so that it is the one to close it.
_IDLE_SECONDS = 620


def run_personal(
    ledger: LedgerContext,
    namespaces: tuple[str, ...],
    address: Address,
    say: Callable[[str], None],
    *,
    opens_browser: bool,
) -> None:
    if not address.ip.is_loopback:
        raise SetupError(
            f"Whoever got the link could act as you from anywhere that reaches {address.ip}. "
            "Listen on loopback, or let people sign in by OIDC with --config."
        )
    with address.listen() as listener:
        sign_in = LinkSignIn(ledger, listener.getsockname()[1])
        for namespace in namespaces:
            query.require_namespace(ledger.in_namespace(namespace))
        url, where = address.url(listener), ", ".join(namespaces) or "all namespaces"
        log.info("Showing %s as %s. Ctrl-C stops it.", where, visible(ledger.cluster_user()))

        def announce() -> None:
            say(f"{url}/?token={sign_in.token}")
            if opens_browser:  # Some browsers return only when they are closed.
                link = f"{url}/?token={sign_in.browser_token}"
                threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

        _serve(Inbox(sign_in, namespaces), listener, announce)


def run_shared(
    ledger: LedgerContext, namespaces: tuple[str, ...], address: Address, config: InboxConfig
) -> None:
    """It asks neither the cluster nor the provider until someone signs in."""
    from kubeffect.inbox.signin.oidc import OidcSignIn

    sign_in = OidcSignIn(ledger, config)
    ledger.load_credentials()  # A bad kubeconfig stops it here, not at a sign-in.
    with address.listen() as listener:
        announce = partial(log.info, "Listening on %s, for %s", address.url(listener), config.url)
        _serve(Inbox(sign_in, namespaces), listener, announce)


def _serve(inbox: Inbox, listener: socket.socket, announce: Callable[[], None]) -> None:
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # It quotes what it reads.
    allow_many_connections()
    config = uvicorn.Config(
        app.build(inbox),
        interface="asgi3",
        http=Connection,  # On h11, since the other parser takes headers of any size.
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # A query holds a token, a code or a customer's key.
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=OPERATOR_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn hears these only once it has started, and sends them again when it has stopped.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    announce()
    server.run([listener])
    if unfinished := inbox.batches.writing():
        log.warning("Stopped part of the way through %d uploads, which can be repeated", unfinished)
