import click

from kubeffect.cli.options import listen_address, namespace_name, user_options
from kubeffect.cli.server_log import log_to_stderr
from kubeffect.engine.context import NAMESPACE_VARIABLE, LedgerContext
from kubeffect.listening import Address
from kubeffect.store.target import Target


@click.command()
@click.option(
    "--listen",
    metavar="[ADDRESS:]PORT",
    type=listen_address,
    default="0",
    help="Default: any free port of 127.0.0.1. Any address but loopback needs --config.",
)
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option("--config", "file", metavar="FILE", help="Serve many people, who sign in by OIDC.")
@click.option(
    "--namespace",
    "-n",
    "namespaces",
    metavar="NAME",
    type=namespace_name,
    multiple=True,
    envvar=NAMESPACE_VARIABLE,
    show_envvar=True,
    help="A namespace to show. Can be repeated. Default: the pod's or the context's.",
)
@click.option("--all-namespaces", "-A", "everywhere", is_flag=True, help="Every namespace.")
@user_options
def inbox(
    target: Target,
    listen: Address,
    no_browser: bool,
    file: str | None,
    namespaces: tuple[str, ...],
    everywhere: bool,
) -> None:
    """Serve a web page on which people clear doubts, settle conflicts and approve requests.

    On your own machine it acts as you, and prints a link that only you should have.
    """
    if file and (target.as_user or target.as_groups):
        raise click.UsageError("With --config each person acts as themselves. Leave out --as.")
    from kubeffect.inbox import config, server

    log_to_stderr("inbox")
    ledger = LedgerContext(target, routed=True)
    settings = config.load(file) if file else None
    shown = () if everywhere else tuple(dict.fromkeys(namespaces or [ledger.namespace]))
    if settings:
        server.run_shared(ledger, shown, listen, settings)
    else:
        server.run_personal(ledger, shown, listen, click.echo, opens_browser=not no_browser)
