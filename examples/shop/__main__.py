"""Puts the shop through the same faults before, during and after adoption, on a local cluster."""

import os
import shlex
import sys
import tempfile
import time
from pathlib import Path

import click

from examples.shop.local.shop import Shop
from kubeffect.errors import SetupError
from kubeffect.local.cluster import LocalCluster
from kubeffect.signals import TICK_SECONDS, ignore_stops, stops_as_interrupts

OLD, NEW = "examples.shop.unprotected", "examples.shop.protected"
ENFORCE = '{"spec": {"mode": "Enforce"}}'


@click.command()
@click.option(
    "--stay", is_flag=True, help="Start no worker, and wait, so you can follow the guide."
)
def main(stay: bool) -> None:
    with stops_as_interrupts(), tempfile.TemporaryDirectory(prefix="kubeffect-shop-") as directory:
        cluster = LocalCluster(Path(directory, "cluster"))
        variables = {
            "KUBECONFIG": str(cluster.kubeconfig),
            "KUBEFFECT_NAMESPACE": "default",
            "KUBECACHEDIR": str(cluster.directory / "kubectl-cache"),
            "PATH": f"{cluster.kubectl.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        with Shop(Path(directory, "shop"), os.environ | variables) as shop:
            shop.callback(cluster.down)
            try:
                click.echo("Starting a local cluster, Redis, the providers and the shop.")
                cluster.up()
                shop.open()
                if stay:
                    wait_for_reader(shop, variables)
                else:
                    tell(shop)
            except (SetupError, TimeoutError) as error:
                raise click.ClickException(str(error)) from error
            finally:
                ignore_stops()  # Nothing may cut the clean-up short.
    click.echo("All of it is gone again. The steps are in docs/guides/adopt.md.")


def wait_for_reader(shop: Shop, variables: dict[str, str]) -> None:
    script = shop.directory / "activate"
    lines = [f"export {k}={shlex.quote(v)}" for k, v in (variables | shop.settings).items()]
    script.write_text("\n".join([*lines, f"cd {shlex.quote(str(shop.directory))}\n"]))
    click.echo(f"In another shell, run: source {shlex.quote(str(script))}\nCtrl-C ends it all.")
    while True:
        time.sleep(TICK_SECONDS)


def tell(shop: Shop) -> None:
    def run(command: str) -> str:
        done = shop.run(command)
        if done.returncode:
            raise click.ClickException(f"`{command}` failed:\n{done.stderr}")
        return done.stdout

    def show(order: int, event: str) -> None:
        shop.outcome(order)
        counts = (each.count()[order] for each in (shop.stripe, shop.mail, shop.carrier))
        click.echo(f"  {event:<48}" + "".join(f"{count:>10}" for count in counts))

    def lose_a_reply(order: int) -> None:
        shop.carrier.lose_reply(order)
        shop.place(order)
        show(order, f"Order {order}: the carrier's reply is lost")

    def repeat_a_day_later(order: int) -> None:
        shop.skip_a_day()
        shop.place(order)
        show(order, f"Order {order}: it is a day old, and is queued again")

    click.echo(f"\n{'Without kubeffect':<50}{'charges':>10}{'receipts':>10}{'parcels':>10}")
    old = shop.start_worker(OLD)
    lose_a_reply(1)
    shop.fulfil(2)
    repeat_a_day_later(2)
    shop.fulfil(3)

    click.echo("Observing, which protects nothing")
    run("kubectl apply -f policies.yaml")
    new = shop.start_worker(NEW)
    shop.stop_worker(old)
    lose_a_reply(4)
    # Only now, so that the retry always comes before the verifier and every run counts the same.
    run("kubectl apply -f verifiers.yaml && kubeffect wait ship:4 --settled")
    click.echo(f"\n$ kubeffect stats\n{run('kubeffect stats')}")

    click.echo("Seeded with the earlier orders, and enforcing")
    run("python -m examples.shop.export > done.jsonl && kubeffect seed -f done.jsonl")
    run(f"kubectl patch effectpolicy charges receipts parcels --type merge -p '{ENFORCE}'")
    lose_a_reply(5)
    repeat_a_day_later(3)
    held = shop.stripe.hold_reply(6)
    shop.place(6)
    shop.wait(held.has_acted.is_set, "the charge")
    shop.kill_worker(new)
    shop.start_worker(NEW)
    show(6, "Order 6: its worker is killed during the charge")
    click.echo()


main()
