"""`kubeffect resolve -f`: check every row, then write those that still fit their Effect."""

import sys
from collections import Counter
from typing import IO

import click

from kubeffect.api.base import Json
from kubeffect.cli import timeline
from kubeffect.cli.output import (
    OBJECT_FORMATS,
    hint,
    operator_is_silent,
    print_data,
    print_name,
    progress_bar,
    tally,
)
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.services.descriptions.consequences import OF_ENDED_WORKER
from kubeffect.services.resolve import many, rows
from kubeffect.services.resolve.proposals import (
    Proposal,
    ResolutionResult,
    ResolutionStatus,
    submit,
)
from kubeffect.services.resolve.rows import Row, Sheet
from kubeffect.services.table import InvalidTable

_FINE = (ResolutionStatus.PLANNED, ResolutionStatus.RECORDED, ResolutionStatus.UNCHANGED)


def load(source: IO[bytes], namespace: str, reason: str | None, *, only: bool) -> Sheet:
    try:
        return rows.read(source, namespace, reason, only)
    except InvalidTable as error:
        raise error.in_file(source) from None


def run(
    ledger: LedgerContext,
    sheet: Sheet,
    dry_run: bool,
    ask: bool,
    timeout: float,
    output: str | None,
) -> None:
    # A missing role must be bound where the rows are.
    ledger.chosen_namespace, *others = {row.namespace for row in sheet.rows}
    with ledger.explained(role="kubeffect-resolver", everywhere=bool(others)):
        plans = many.propose(ledger, sheet.rows, timeout, progress_bar)
        planned = [plan for plan in plans if isinstance(plan, Proposal)]
        _announce(planned, ledger.cluster_user(), ask=ask and not dry_run)
        try:
            written = iter([] if dry_run else submit(ledger, planned, timeout, progress_bar))
        except BaseException:
            click.echo("Stopped part of the way. The same file is safe to run again.", err=True)
            raise
    unwritten = ResolutionResult(ResolutionStatus.PLANNED)
    results = [next(written, unwritten) if isinstance(plan, Proposal) else plan for plan in plans]
    ended = list(zip(sheet.rows, results, strict=True))
    if output in ("json", "yaml"):
        print_data([_as_data(row, result) for row, result in ended], output)
    else:
        _print_rows(ended, output, is_whole=dry_run or output == "wide")
    _conclude(sheet, results, dry_run=dry_run, aside=output in OBJECT_FORMATS)


def _announce(planned: list[Proposal], user: str, *, ask: bool) -> None:
    counts = Counter(proposal.resolution.outcome for proposal in planned)
    if counts:
        click.echo(f"To record as {visible(user)}: {tally(counts, sorted(counts))}.", err=True)
    if counts["FAILED"]:
        click.echo("Each call that is FAILED may then run again.", err=True)
        for proposal in planned:
            effect = proposal.checked
            if proposal.frees_a_live_workers_key:
                account = " ".join(timeline.worker_account(effect))
                click.echo(visible(f"The worker of {effect.spec.key}: {account}"), err=True)
            elif proposal.frees_an_ended_workers_key:
                click.echo(visible(f"{effect.spec.key}: {OF_ENDED_WORKER}"), err=True)
    if replaced := sum(proposal.replaced_result is not None for proposal in planned):
        click.echo(f"Stored results that this replaces: {replaced:,}.", err=True)
    if ask and (counts["FAILED"] or replaced):
        click.confirm("Go on?", abort=True, err=True)


def _as_data(row: Row, result: ResolutionResult) -> Json:
    which = {"line": row.line, "namespace": row.namespace, "name": row.name}
    return which | {"outcome": row.given.outcome, "fate": result.status, "why": result.why}


def _print_rows(
    ended: list[tuple[Row, ResolutionResult]], output: str | None, *, is_whole: bool
) -> None:
    aside = output == "name"
    for row, result in ended:
        if aside and result.status in _FINE:
            print_name(row.name)
        elif is_whole or result.status not in _FINE:
            said = f"line {row.line}: {row.namespace}/{row.name} {row.given.outcome}"
            said += f" {result.status}: {result.why}" if result.why else f" {result.status}"
            click.echo(visible(said), err=aside)
        if result.next_command:
            click.echo(f"  Next: {hint(row.namespace, *result.next_command)}", err=aside)


def _conclude(sheet: Sheet, results: list[ResolutionResult], *, dry_run: bool, aside: bool) -> None:
    counts = Counter(result.status for result in results)
    undecided = f", {sheet.undecided:,} without an outcome" if sheet.undecided else ""
    note = " (dry run: nothing was written)" if dry_run else ""
    click.echo(f"Rows: {tally(counts, ResolutionStatus)}{undecided}{note}.", err=aside)
    if counts[ResolutionStatus.WAITING]:
        raise operator_is_silent(sheet.rows[0].namespace)
    if any(status not in _FINE for status in counts):
        sys.exit(1)
