import sys
from collections import Counter
from typing import IO

import click

from kubeffect.cli.options import ledger_options
from kubeffect.cli.output import counted, hint, progress_bar, tally, warn
from kubeffect.core.messages.display import visible
from kubeffect.core.seeds import SeedOutcome
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import SetupError
from kubeffect.services.query import require_namespace
from kubeffect.services.seed import rows
from kubeffect.services.seed.rows import Seeds
from kubeffect.services.seed.write import check_permission, write
from kubeffect.services.table import InvalidTable

_NOT_SEEDED = "not seeded"
_LABELS = {
    SeedOutcome.CREATED: "created",
    SeedOutcome.UNCHANGED: "unchanged",
    SeedOutcome.OTHER_RESULT: "unchanged",
    SeedOutcome.CONFLICT: "in conflict",
    SeedOutcome.OVERRULED: "overruled",
    SeedOutcome.OTHER_ACTION: _NOT_SEEDED,
    SeedOutcome.HISTORY_FULL: _NOT_SEEDED,
}
_REMARKS = {
    SeedOutcome.CONFLICT: "Conflict, because it had an attempt that was not committed",
    SeedOutcome.OVERRULED: "overruled: a person has resolved this seed as FAILED, so it may run",
    SeedOutcome.OTHER_ACTION: "not seeded: the key belongs to the action {action}",
    SeedOutcome.HISTORY_FULL: "not seeded: its history is full",
}


@click.command()
@click.option(
    "--filename",
    "-f",
    "source",
    metavar="FILE",
    type=click.File("rb"),
    required=True,
    help="CSV or JSON Lines, with action, key and an optional result. - is standard input.",
)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option("--keep-first", is_flag=True, help="Of two results for one key, take the first.")
@ledger_options("restorer")
def seed(ledger: LedgerContext, source: IO[bytes], dry_run: bool, keep_first: bool) -> None:
    """Record work that was done before kubeffect, so that it is not done again.

    Each key becomes COMMITTED, and replays for any arguments. A key that already has an attempt
    that is not committed gets a Conflict for a person to resolve. Every row is checked before any
    is written, and the same file can be run again.
    """
    seeds = _load(ledger, source, keep_first)
    if seeds.rows:
        check_permission(ledger, seeds.rows[0])
    else:
        warn("The file has no row. If you expected some, check the command that wrote it.")
    counts: Counter[SeedOutcome] = Counter()
    try:
        results = write(ledger, seeds.rows, dry_run=dry_run)
        for row, outcome, action in progress_bar(results, len(seeds.rows), "Seeding"):
            counts[outcome] += 1
            if remark := _REMARKS.get(outcome):
                said = f"line {row.line}: {row.seed.key}: {remark.format(action=action)}"
                click.echo("\r\033[K" if sys.stderr.isatty() else "", err=True, nl=False)
                click.echo(visible(said))
    finally:
        _summarise(counts, len(seeds.rows), ledger.namespace, dry_run)
    if left_out := sum(n for outcome, n in counts.items() if _LABELS[outcome] == _NOT_SEEDED):
        raise SetupError(f"{counted(left_out, 'key')} could not be seeded: see above.")


def _load(ledger: LedgerContext, source: IO[bytes], keep_first: bool) -> Seeds:
    if not (policies := ledger.policies.refresh(ledger.deadline())):
        require_namespace(ledger)
    try:
        seeds = rows.read(source, ledger.namespace, policies, keep_first=keep_first)
    except InvalidTable as error:
        name = visible(str(getattr(source, "name", "<stdin>")))
        raise SetupError(f"{name}: {error}\nNothing was written.") from None
    if seeds.ignored:
        warn(f"Ignored columns: {visible(', '.join(seeds.ignored)):.200}")
    if seeds.repeats:
        warn(f"Rows that repeat a key: {seeds.repeats:,}")
    for name in sorted(seeds.unstored):
        warn(f"The policy {name} has `storeResult: false`, so results are left out.")
    return seeds


def _summarise(counts: Counter[SeedOutcome], total: int, namespace: str, dry_run: bool) -> None:
    labelled = Counter(_LABELS[outcome] for outcome in counts.elements())
    parts = tally(labelled, dict.fromkeys(_LABELS.values())) or "none seeded"
    note = " (dry run: nothing was written)" if dry_run else ""
    click.echo(f"{counted(total, 'key')} in {namespace}: {parts}{note}.")
    if kept := counts[SeedOutcome.OTHER_RESULT]:
        click.echo(
            f"{kept:,} of those unchanged had been committed without the file's result. "
            "`resolve --committed --result` corrects one."
        )
    if counts.total() < total:
        click.echo("The seeding did not finish. Run it again.")
    if counts[SeedOutcome.CONFLICT] and not dry_run:
        click.echo(f"Next: {hint(namespace, 'list')}")
