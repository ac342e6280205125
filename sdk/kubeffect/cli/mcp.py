import click

from kubeffect.cli.options import ledger_options, listen_address
from kubeffect.cli.server_log import log_to_stderr
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.listening import Address


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--config", "file", metavar="FILE", required=True, help="Each tool's action and key.")
@click.option(
    "--listen",
    metavar="[ADDRESS:]PORT",
    type=listen_address,
    help="Serve streamable HTTP at /mcp, not stdio. The default address is 127.0.0.1.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    metavar="NAME",
    multiple=True,
    help="A name by which HTTP clients reach the gateway, besides loopback's. Repeat it for more.",
)
@click.option("--check", is_flag=True, help="Print how the config treats each tool, and exit.")
@click.argument("server", nargs=-1)
@ledger_options("executor", routed=False)
def mcp(
    ledger: LedgerContext,
    file: str,
    listen: Address | None,
    allowed_hosts: tuple[str, ...],
    check: bool,
    server: tuple[str, ...],
) -> None:
    """Stand before an MCP server, and protect its tool calls.

    SERVER is the command that starts it, after `--`, or its streamable HTTP URL.

    \b
      kubeffect mcp --config gateway.yaml -- python server.py
    """
    from kubeffect.mcp import config

    if file == "-" and not (check or listen):
        raise click.UsageError("Standard input carries the protocol. Give --config a file.")
    if allowed_hosts and listen is None:
        raise click.UsageError("--allow-host is for HTTP. Pass --listen with it.")
    if not (server or check):
        raise click.UsageError("Give the server's command after `--`, or its URL.")
    loaded = config.load(file)
    if check:
        click.echo("\n".join(map(visible, config.summary(loaded))))
        return

    from kubeffect.mcp import http_server, main, records, relay, servers

    connect = servers.server_for(server, loaded.server)
    gateway = relay.Gateway(loaded, records.Records(ledger, loaded), connect)
    log_to_stderr("mcp")
    main.run(gateway, http_server.HttpEndpoint(listen, allowed_hosts) if listen else None)
