"""`kubeffect report`, and what `run` and `resume` share with it."""

from pathlib import Path

import click

from kubeffect.cli.options import ledger_options
from kubeffect.cli.output import say
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import SetupError
from kubeffect.services.reports.build import read_report
from kubeffect.services.reports.directory import DEFAULT_PARENT, ReportDirectory
from kubeffect.services.reports.model import RunReport

run_dir_option = click.option(
    "--run-dir",
    metavar="DIR",
    type=click.Path(path_type=Path, readable=False),
    help=f"Where to write report.json and REPORT.md. Default: {DEFAULT_PARENT}/NAME.",
)


@click.command()
@click.argument("key")
@run_dir_option
@ledger_options(None, routed=True)
def report(ledger: LedgerContext, key: str, run_dir: Path | None) -> None:
    """Write the report of the run KEY from its records, and print its execution outcome last.

    It exits 0 once the files are written, whatever the outcome.
    """
    directory = ReportDirectory(key, run_dir, ledger.flags)
    if (found := read_report(ledger, key)) is None:
        raise SetupError(
            f"No run in the namespace {ledger.namespace} has the key {visible(key)}.\n"
            f"Next: kubectl get effectruns -n {ledger.namespace}"
        )
    directory.write(found)
    print_summary(found, directory)


def print_summary(found: RunReport, directory: ReportDirectory | None) -> None:
    why = f" ({found.reason})" if found.reason else ""
    # The command may have left its last line open.
    lines = ["", f"Transaction: {found.transaction_outcome}{why}"]
    if directory:
        lines.append(f"Report: {visible(str(directory.page))}")
    say("\n".join([*lines, found.execution_outcome]))
