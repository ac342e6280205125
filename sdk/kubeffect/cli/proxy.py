from datetime import timedelta

import click

from kubeffect.cli.options import duration, ledger_options, listen_address
from kubeffect.cli.server_log import log_to_stderr
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.listening import Address


@click.command()
@click.option("--config", "file", metavar="FILE", required=True, help="The upstream and routes.")
@click.option(
    "--listen",
    metavar="[ADDRESS:]PORT",
    type=listen_address,
    help="The default address is 127.0.0.1. Any but loopback needs KUBEFFECT_PROXY_TOKEN.",
)
@click.option(
    "--metrics-listen",
    metavar="[ADDRESS:]PORT",
    type=listen_address,
    help="Where to serve /metrics, which needs no token.",
)
@click.option(
    "--grace",
    metavar="DURATION",
    default="25s",
    show_default=True,
    type=duration,
    help="How long open requests may go on after SIGTERM.",
)
@click.option("--check", is_flag=True, help="Print how the file treats each route, and exit.")
@ledger_options("executor", routed=False)
def proxy(
    ledger: LedgerContext,
    file: str,
    listen: Address | None,
    metrics_listen: Address | None,
    grace: timedelta,
    check: bool,
) -> None:
    """Stand before an HTTP API, and protect the routes that a file lists.

    A program in any language then needs only another base URL.

    \b
      kubeffect proxy --config proxy.yaml --listen 8080
    """
    from kubeffect.proxy import config_file

    if not (listen or check):
        raise click.UsageError("Give a port with --listen, or pass --check.")
    if not check:
        log_to_stderr("proxy")
    loaded = config_file.load(file)
    if check or listen is None:
        click.echo("\n".join(map(visible, config_file.summary(loaded))))
        return

    from kubeffect.proxy import server

    server.run(loaded, ledger, listen, metrics_listen, grace)
