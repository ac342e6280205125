"""`python -m chaos`, which `make chaos` runs."""

import json
import math
import os
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import click

from chaos.builds import Build
from chaos.faults import FAULTS
from chaos.payments import MAX_KEYS
from chaos.postgres.faults import ROW_FAULTS
from chaos.postgres.rounds import RowPlay
from chaos.rounds import Play, Round
from chaos.site import throwaway_cluster
from chaos.summary import Summary
from kubeffect.errors import SetupError
from kubeffect.store.errors import StoreError

_VIOLATION, _CUT_SHORT = 1, 3
_POSITIVE = click.IntRange(1, MAX_KEYS // 2)
_PLAYS = {"cluster": Play, "postgres": RowPlay}
_CALLS_FOR_A_CLUSTER = 10_000


@click.command(context_settings={"show_default": True})
@click.option(
    "--store", type=click.Choice(list(_PLAYS)), default="cluster", help="Where the records are."
)
@click.option("--seed", default=1, help="Decides which faults come, and after which call.")
@click.option("--calls", type=_POSITIVE, default=2000, help="At least this many keys are paid.")
@click.option("--faults", type=click.IntRange(min=0), default=60, help="How many faults.")
@click.option(
    "--round-calls",
    type=_POSITIVE,
    help="Calls for each fresh cluster. Default: 10,000, or on PostgreSQL all.",
)
@click.option(
    "--build",
    type=click.Choice([build.value for build in Build]),
    default=Build.KUBEFFECT.value,
    help="What the workers and proxies run. The others are controls, which must fail.",
)
@click.option(
    "--only",
    type=click.Choice(list(FAULTS | ROW_FAULTS)),
    multiple=True,
    metavar="KIND",
    help="Cause only this kind of fault. May be repeated.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where summary.json and the logs go. Default: a new temporary directory.",
)
def main(
    store: str,
    seed: int,
    calls: int,
    faults: int,
    round_calls: int | None,
    build: str,
    only: tuple[str, ...],
    out: Path | None,
) -> None:
    """Pay under faults on throwaway local clusters, then compare the provider with the ledger.

    Exits with 1 after a violation, and with 3 if it was cut short without one.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    play = _PLAYS[store]
    if unknown := [kind for kind in only if kind not in play.faults]:
        raise click.UsageError(f"--store {store} has no fault {unknown[0]}.")
    if unmet := [kind for kind in only if not Build(build).can_meet(kind)]:
        raise click.UsageError(f"--build {build} runs no process that {unmet[0]} could meet.")
    round_calls = round_calls or (calls if play is RowPlay else _CALLS_FOR_A_CLUSTER)
    # As from `kubeffect up`. They would send this run's calls to a real ledger.
    for name in [name for name in os.environ if name.startswith("KUBEFFECT_")]:
        del os.environ[name]
    out = out or Path(tempfile.mkdtemp(prefix="kubeffect-chaos-report-"))
    rounds, total = math.ceil(calls / round_calls), Summary()
    try:
        for number in range(rounds):
            shares = (len(range(number, whole, rounds)) for whole in (calls, faults))
            plan = Round(f"{seed}/{number}", next(shares), next(shares), Build(build), only)
            total += _timed(play, plan, out / f"round-{number + 1}")
            if total.rounds == rounds and plan.build is Build.KUBEFFECT:
                total += Summary(violations=total.never_occurred(only or play.faults))
            report = {"store": store, "seed": seed, "build": build, **total.as_json()}
            (out / "summary.json").write_text(json.dumps(report, indent=2) + "\n")
            click.echo(
                f"Round {number + 1} of {rounds}, after {total.seconds:.0f}s: "
                f"{total.figures['calls']:,} calls, {len(total.violations)} violations",
                err=True,
            )
    except (KeyboardInterrupt, SetupError, StoreError, OSError) as error:
        click.echo(f"Cut short after {total.rounds} of {rounds} rounds. {error}", err=True)
    if total.rounds:
        click.echo(f"{total}\nThe summary and the logs are in {out}")
    sys.exit(_VIOLATION if total.violations else _CUT_SHORT if total.rounds < rounds else 0)


def _timed(play: type[Play], plan: Round, directory: Path) -> Summary:
    began = time.monotonic()
    directory.mkdir(parents=True, exist_ok=True)
    with throwaway_cluster() as cluster:
        summary = play(plan, cluster, directory).run()
    return replace(summary, seconds=time.monotonic() - began)


if __name__ == "__main__":
    main(prog_name="python -m chaos")
