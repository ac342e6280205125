from collections import Counter
from typing import IO

import click

from kubeffect.api.verifier import Strength
from kubeffect.cli.options import ledger_options, table_option
from kubeffect.cli.output import beside_progress, counted, hint, progress_bar, tally, warn
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import SetupError
from kubeffect.services.evidence import rows
from kubeffect.services.evidence.many import RowOutcome, RowResult, write
from kubeffect.services.table import InvalidTable

_EXPLAINED = (RowOutcome.INCONCLUSIVE, RowOutcome.CONFLICT, RowOutcome.REFUSED)


@click.command()
@table_option("observed, and key or idempotency_key")
@click.option("--source", metavar="NAME", help="Where it came from, for rows that do not say.")
@click.option(
    "--strength",
    metavar="STRENGTH",
    type=click.Choice([strength.value for strength in Strength], case_sensitive=False),
    help=f"For rows that do not say: {', '.join(Strength)}. Default: PersistedState.",
)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@ledger_options("settler")
def evidence(
    ledger: LedgerContext, file: IO[bytes], source: str | None, strength: str | None, dry_run: bool
) -> None:
    """Record what a provider says that it did, such as the rows of a settlement file.

    `observed` is present, absent, conflicting or unknown. An absence frees a key only with the
    provider's refusal, in `finality_ref`. A row may also have `arguments`, `result`, `source`,
    `strength` and `finality_for`. Every row is checked before any is written, and the same file
    can be run again.
    """
    try:
        found = rows.read(file, ledger.namespace, source, Strength(strength) if strength else None)
    except InvalidTable as error:
        raise error.in_file(file) from None
    if found.ignored:
        names = visible(f"{', '.join(found.ignored):.200}")
        warn(f"Ignored columns: {names}. To have one compared, name it like arguments.amount.")
    if not found.rows:
        warn("The file has no row. If you expected some, check the command that wrote it.")
    counts: Counter[RowOutcome] = Counter()
    uncompared: set[str] = set()
    try:
        results = write(ledger, found.rows, dry_run=dry_run)
        for result in progress_bar(results, len(found.rows), "Recording"):
            counts[result.outcome] += 1
            uncompared.update(result.uncompared)
            if result.outcome in _EXPLAINED:
                beside_progress(_remark(result))
    finally:
        _summarise(counts, len(found.rows), ledger.namespace, dry_run)
    if uncompared:
        names = visible(f"{', '.join(sorted(uncompared)):.200}")
        warn(f"Not compared, since the policy's `record` did not name them: {names}")
    if refused := counts[RowOutcome.REFUSED]:
        raise SetupError(f"{counted(refused, 'row')} could not be recorded: see above.")


def _remark(result: RowResult) -> str:
    key = f"{result.key}: " if result.key else ""
    return f"line {result.row.line}: {key}{result.outcome}. {result.explanation}"


def _summarise(counts: Counter[RowOutcome], total: int, namespace: str, dry_run: bool) -> None:
    note = " (dry run: nothing was written)" if dry_run else ""
    parts = tally(counts, RowOutcome) or "none recorded"
    click.echo(f"{counted(total, 'row')} in {namespace}: {parts}{note}.")
    if counts.total() < total:
        click.echo("The recording did not finish. Run it again.")
    if counts[RowOutcome.CONFLICT] and not dry_run:
        click.echo(f"Next: {hint(namespace, 'list')}")
