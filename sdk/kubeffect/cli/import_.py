import sys
from collections import Counter
from collections.abc import Iterator
from typing import IO

import click

from kubeffect.cli.options import namespace_name, user_options
from kubeffect.cli.output import counted, counted_by_kind, for_this_cluster, progress_bar, tally
from kubeffect.core.messages.display import visible
from kubeffect.core.restores import RestoreOutcome
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import SetupError
from kubeffect.services.backup.file import InvalidBackup
from kubeffect.services.backup.restore import Restore, RestoreResult, private_copy
from kubeffect.store.errors import StoreError
from kubeffect.store.target import Target

_LABELS = {
    RestoreOutcome.CREATED: "created",
    RestoreOutcome.CREATED_IN_DOUBT: "created as AMBIGUOUS",
    RestoreOutcome.CREATED_UNFINISHED: "created unfinished",
    RestoreOutcome.UNCHANGED: "unchanged",
    RestoreOutcome.CONFLICT: "in conflict",
}
_REMARKS = {
    RestoreOutcome.CREATED_IN_DOUBT: "AMBIGUOUS, because it was running when the backup was made",
    RestoreOutcome.CONFLICT: "Conflict, because the record and the backup disagree",
    RestoreOutcome.HISTORY_FULL: "not restored: the backup disagrees, and the history is full",
    RestoreOutcome.CREATED_UNFINISHED: "a run that had not ended when the backup was made",
    RestoreOutcome.RUN_DIFFERS: (
        "not restored: the cluster's run of this key lacks some of what the backup's has. "
        "To take the backup's, delete that EffectRun and import again"
    ),
}
_NOT_RESTORED = "not restored"


@click.command("import")
@click.argument("source", metavar="FILE", type=click.File("rb"))
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option(
    "--namespace",
    "-n",
    "only",
    metavar="NAME",
    type=namespace_name,
    help="Take only the records that were exported from this namespace. Default: all.",
)
@click.option(
    "--into",
    metavar="NAME",
    type=namespace_name,
    help="Restore into this namespace, and not the one that they came from.",
)
@user_options
def import_(
    target: Target, source: IO[bytes], dry_run: bool, only: str | None, into: str | None
) -> None:
    """Restore the Effects and runs in a backup. FILE may be - for standard input.

    No record is weakened: where the stored one and the backup disagree, the Effect gets a
    Conflict for a person to resolve. Importing the same file again changes nothing.
    """
    left_out: Counter[str] = Counter()
    with private_copy(source) as copy:
        try:
            backup = Restore(LedgerContext(target, routed=True), copy, only, into)
        except InvalidBackup as error:
            name = getattr(source, "name", "<stdin>")
            raise SetupError(f"{name}, {error}\nNothing was written.") from None
        except SetupError as error:
            raise SetupError(f"{error}\nNothing was written.") from None
        for kind in backup.kinds:
            results = backup.run(kind, dry_run=dry_run)
            left_out[kind] = _report(results, kind, backup.counts[kind], dry_run)
    if not backup.counts:
        _summarise(Counter(), "Effect", 0, 0, dry_run)
    if left_out.total():
        raise SetupError(f"{counted_by_kind(left_out)} could not be restored: see above.")


def _report(results: Iterator[RestoreResult], kind: str, total: int, dry_run: bool) -> int:
    """Returns how many were not restored."""
    counts: Counter[str] = Counter()
    failed = 0
    try:
        for result in progress_bar(results, total, "Importing"):
            outcome, meta = result.outcome, result.record.saved.metadata
            if isinstance(outcome, StoreError):
                label, remark = _NOT_RESTORED, visible(f"{_NOT_RESTORED}: {outcome}")
            else:
                label, remark = _LABELS.get(outcome, _NOT_RESTORED), _REMARKS.get(outcome, "")
            counts[label] += 1
            failed += result.may_run_again
            if remark:
                click.echo("\r\033[K" if sys.stderr.isatty() else "", err=True, nl=False)
                click.echo(f"{meta.namespace}/{meta.name} (line {result.record.line}): {remark}")
    finally:
        _summarise(counts, kind, total, failed, dry_run)
    return counts[_NOT_RESTORED]


def _summarise(counts: Counter[str], kind: str, total: int, failed: int, dry_run: bool) -> None:
    parts = tally(counts, (*_LABELS.values(), _NOT_RESTORED))
    note = " (dry run: nothing was written)" if dry_run else ""
    click.echo(f"{counted(total, kind)}: {parts or 'none restored'}{note}.")
    if counts.total() < total:
        click.echo("The import did not finish. Run it again before any worker starts.")
    if failed:
        click.echo(
            f"{failed:,} of those created may run again, being FAILED or PENDING_APPROVAL in the "
            "backup. Check that the provider has had no retry since."
        )
    if counts[_LABELS[RestoreOutcome.CONFLICT]] and not dry_run:
        conflicts = "kubectl get effects -A --field-selector status.attention=Conflict"
        click.echo(f"Next: {for_this_cluster(conflicts)}")
