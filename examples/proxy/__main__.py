"""Charges orders under the same faults without the proxy and through it, on a local cluster."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from examples.proxy.local.billing import Billing, order, secret
from examples.proxy.local.fake_stripe import DECLINED_CARD
from kubeffect.errors import SetupError
from kubeffect.local.cluster import LocalCluster
from kubeffect.signals import ignore_stops, stops_as_interrupts
from kubeffect.store.target import DATABASE_VARIABLE

Run = Callable[..., None]


@click.command()
@click.option(
    "--postgres",
    is_flag=True,
    help=f"Keep the records in a throwaway PostgreSQL, as when {DATABASE_VARIABLE} is set.",
)
def main(postgres: bool) -> None:
    # Its orders are made up, and must reach no ledger but its own.
    postgres = bool(os.environ.pop(DATABASE_VARIABLE, None)) or postgres
    with stops_as_interrupts(), tempfile.TemporaryDirectory(prefix="kubeffect-proxy-") as directory:
        cluster = LocalCluster(Path(directory, "cluster"))
        with Billing(Path(directory, "billing")) as billing:
            billing.callback(cluster.down)
            try:
                click.echo("Installing Stripe's SDK, and starting a stand-in and a local cluster.")
                billing.open()
                cluster.up(postgres=postgres)
                billing.use(set_up(billing, cluster))
                if cluster.has_rows():
                    click.echo("The records are rows, in a PostgreSQL of the example's own.")
                tell(billing, partial(as_person, cluster, sys.executable, "-m", "kubeffect"))
            except SetupError as error:
                raise click.ClickException(str(error)) from error
            finally:
                ignore_stops()  # Nothing may cut the clean-up short.
    click.echo("\nAll of it is gone again. The guide is docs/guides/proxy.md.")


def variables(kubeconfig: Path, database: str | None) -> dict[str, str]:
    found = {"KUBECONFIG": str(kubeconfig), "KUBEFFECT_NAMESPACE": "default"}
    return found | ({DATABASE_VARIABLE: database} if database else {})


def as_person(cluster: LocalCluster, *command: str | Path) -> None:
    environment = variables(
        cluster.kubeconfig, cluster.database.url if cluster.has_rows() else None
    )
    environment["KUBECACHEDIR"] = str(cluster.directory / "kubectl-cache")
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SetupError(f"`{' '.join(map(str, command))}` failed:\n{done.stderr}")


def set_up(billing: Billing, cluster: LocalCluster) -> dict[str, str]:
    """Gives the variables of the account in access.yaml."""
    home = billing.directory
    as_person(cluster, cluster.kubectl, *secret())
    as_person(
        cluster, cluster.kubectl, "apply", "-f", home / "access.yaml", "-f", home / "policy.yaml"
    )
    kubeconfig = cluster.control_plane.kubeconfig_for("default", "billing", home / "kubeconfig")
    user, url = "system:serviceaccount:default:billing", None
    if cluster.has_rows():
        url = cluster.database.url_for("billing", "default", user, ["executor"])
    return variables(kubeconfig, url)


def tell(billing: Billing, kubeffect: Run) -> None:
    click.echo(f"\n{'Without the proxy':<44}charges")
    with_node(billing, "1")
    with_curl(billing, "1")
    billing.start_proxy()
    click.echo(f"\n{'Through the proxy':<44}charges")
    with_node(billing, "2", kubeffect)
    with_curl(billing, "2", kubeffect)


def with_node(billing: Billing, series: str, kubeffect: Run | None = None) -> None:
    """`kubeffect` runs a command as a person. Without the proxy there is nothing for one to do."""
    plain, lost, killed, declined, large = (f"{series}0{number}" for number in range(1, 6))
    billing.stripe.faults |= {lost: "lose reply", killed: "hold reply"}
    billing.place(
        *map(order, (plain, lost, killed)), order(declined, card=DECLINED_CARD), order(large, 90000)
    )
    billing.stripe.answers_verifiers.clear()  # So that every run meets the doubt.
    first = billing.start_program()
    billing.wait(lambda: billing.stripe.charges(killed), f"the charge of order {killed}")
    billing.kill(first)
    second = billing.start_program()
    billing.wait(lambda: f"order {killed}:" in billing.output(), f"order {killed} to be sent again")
    billing.stripe.release()
    if kubeffect:
        billing.wait(lambda: f"order {large}:" in billing.output(), f"order {large} to be sent")
        kubeffect("approve", f"charge:{large}", "--attempt=1")
    billing.finish(second)

    events = {
        plain: "all goes well",
        lost: "the reply is lost",
        killed: "it is killed during the charge",
        declined: "the card is declined",
        large: "the amount is large",
    }
    for number, event in events.items():
        steps = re.findall(rf"^order {number}: (.*)", billing.output(), re.MULTILINE)
        show(billing, number, f"Node: {event}", steps)


def with_curl(billing: Billing, series: str, kubeffect: Run | None = None) -> None:
    lost, killed = f"{series}06", f"{series}07"
    billing.stripe.faults |= {lost: "lose reply", killed: "hold reply"}

    def until_done(number: str, event: str) -> None:
        billing.place()
        billing.stripe.answers_verifiers.clear()
        billing.finish(billing.start_curl(number), check=not kubeffect)  # The proxy refuses it.
        billing.stripe.release()
        if kubeffect:
            kubeffect("wait", f"charge:{number}", "--settled")
            billing.finish(billing.start_curl(number))
        statuses = re.findall(r"^\d+$", billing.output(), re.MULTILINE)
        show(billing, number, f"curl: {event}", statuses)

    until_done(lost, "the reply is lost")
    first = billing.start_curl(killed)
    billing.wait(lambda: billing.stripe.charges(killed), f"the charge of order {killed}")
    billing.kill(first)
    until_done(killed, "it is killed during the charge")


def show(billing: Billing, number: str, event: str, steps: list[str]) -> None:
    seen = ", then ".join(dict.fromkeys(steps))
    click.echo(f"  {number} {event:<38}{billing.stripe.charges(number):>7}   {seen}")


main()
