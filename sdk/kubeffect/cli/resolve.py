"""`kubeffect resolve`: its flags, and the resolution of one Effect."""

import sys
from datetime import datetime
from typing import IO

import click
from click.core import ParameterSource

from kubeffect.api.effect import Effect
from kubeffect.cli import resolve_file, timeline
from kubeffect.cli.lookup import complete_effect, find_effect
from kubeffect.cli.options import ledger_options, operator_timeout_option
from kubeffect.cli.output import (
    OBJECT_FORMATS,
    hint,
    operator_is_silent,
    output_option,
    print_effect,
)
from kubeffect.core.effects.transitions import in_conflict, known_state
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import ChangeRefused, OperatorTimeout, SetupError
from kubeffect.services.delivery import Stage
from kubeffect.services.descriptions.consequences import of_resolution
from kubeffect.services.policy import spec_reader
from kubeffect.services.resolve import one
from kubeffect.services.resolve.inputs import Outcome, ResolutionInput
from kubeffect.services.resolve.proposals import Proposal, check_permissions


@click.command()
@click.argument("key", required=False, shell_complete=complete_effect)
@click.option("--committed", is_flag=True, help="It happened.")
@click.option(
    "--failed", is_flag=True, help="It did not happen and never will, so it may run again."
)
@click.option("--unknown", is_flag=True, help="You looked, and cannot tell. The key stays blocked.")
@click.option("--reason", metavar="TEXT", help="How you know. With -f, for rows that give none.")
@click.option(
    "--result",
    metavar="JSON",
    help="With --committed: what later callers get. It may replace a stored result.",
)
@click.option(
    "--new-idempotency-key",
    "new_key",
    is_flag=True,
    help="With --failed: for a provider that has cached an error under the old key.",
)
@click.option(
    "--permanent", is_flag=True, help="With --failed: these arguments are never tried again."
)
@click.option(
    "--attempt",
    type=click.IntRange(min=1),
    metavar="NUMBER",
    help="The attempt that you looked into. Default: the latest.",
)
@click.option(
    "--seen",
    type=click.IntRange(min=0),
    metavar="COUNT",
    help="How many entries of the history you have read. Later evidence then stops it.",
)
@click.option(
    "--filename",
    "-f",
    "source",
    metavar="FILE",
    type=click.File("rb"),
    help="Resolve many: CSV from `list -o csv`, or JSON Lines. - is standard input.",
)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask before --failed, or a new result.")
@operator_timeout_option("30s")
@output_option("wide", *OBJECT_FORMATS)
@ledger_options("resolver", allow_all=True)
def resolve(
    ledger: LedgerContext,
    everywhere: bool,
    key: str | None,
    committed: bool,
    failed: bool,
    unknown: bool,
    reason: str | None,
    result: str | None,
    new_key: bool,
    permanent: bool,
    attempt: int | None,
    seen: int | None,
    source: IO[bytes] | None,
    dry_run: bool,
    yes: bool,
    timeout: float,
    output: str | None,
) -> None:
    """Say what happened to the Effect with the key or the name KEY, or to many with -f.

    It waits until the operator has recorded that. It runs nothing: the application retries.
    """
    flags: dict[Outcome, bool] = {"COMMITTED": committed, "FAILED": failed, "AMBIGUOUS": unknown}
    outcomes = [outcome for outcome, is_given in flags.items() if is_given]
    ask = not yes and sys.stdin.isatty()
    if source is not None:
        has_values = any(value is not None for value in (key, result, attempt, seen))
        if outcomes or new_key or permanent or has_values:
            raise click.UsageError(
                "With -f, the file says what happened to which Effect. Give no KEY, outcome, "
                "--result, --new-idempotency-key, --permanent, --attempt or --seen."
            )
        origin = click.get_current_context().get_parameter_source("namespace")
        is_named = origin is ParameterSource.COMMANDLINE and not everywhere
        sheet = resolve_file.load(source, ledger.namespace, reason, only=is_named)
        if source is sys.stdin.buffer and sys.stderr.isatty() and not (yes or dry_run or ask):
            raise click.UsageError("The file took standard input, so nothing can ask. Add --yes.")
        resolve_file.run(ledger, sheet, dry_run=dry_run, ask=ask, timeout=timeout, output=output)
        return
    if key is None or len(outcomes) != 1:
        raise click.UsageError("Give KEY and one of --committed, --failed and --unknown; or -f.")
    if everywhere:
        raise click.UsageError("-A goes only with -f. Say with -n which Effect KEY means.")
    try:
        given = ResolutionInput(outcomes[0], reason or "", result, new_key, permanent)
    except ValueError as error:
        raise click.UsageError(f"Nothing was written: {error}") from None
    effect = find_effect(ledger, key)
    _show(effect, ledger.now())
    try:
        proposal = one.propose(
            ledger, effect, given, attempt=attempt, seen=seen, shows_history=ask or dry_run
        )
        if proposal is None:
            click.echo(f"It is already {given.outcome}, so nothing was written.", err=True)
        else:
            replaces = proposal.replaced_result is not None
            must_ask = failed or replaces or (in_conflict(effect) and seen is None)
            effect = _write(ledger, proposal, dry_run, ask and must_ask, timeout, output)
    except ChangeRefused as error:
        raise SetupError(_in_this_commands_flags(error, effect)) from None
    if output in OBJECT_FORMATS:
        print_effect(effect, output)


def _in_this_commands_flags(error: ChangeRefused, effect: Effect) -> str:
    if error.reason == one.UNSEEN_CONFLICT:
        return (
            "It has a Conflict, and nothing was written. Read the history above, then run "
            f"this again with --seen {len(effect.status.history)}."
        )
    return f"{error.args[0]}\nNext: {hint(effect.metadata.namespace, 'show', effect.metadata.name)}"


def _write(
    ledger: LedgerContext,
    proposal: Proposal,
    dry_run: bool,
    ask: bool,
    timeout: float,
    output: str | None,
) -> Effect:
    effect, resolution = proposal.checked, proposal.resolution
    consequence = of_resolution(proposal, spec_reader(ledger)(effect), timeline.shortened)
    if resolution.outcome == "FAILED" and (account := timeline.worker_account(effect)):
        click.echo(visible(f"Its worker: {' '.join(account)}"), err=True)
    check_permissions(ledger, [proposal], timeout)
    summary = f"attempt {resolution.attempt} as {resolution.outcome}, by {visible(resolution.by)}"
    if dry_run:
        click.echo(f"Would resolve {summary}. {consequence} Nothing was written.", err=True)
        return effect
    if ask:
        click.confirm(f"{consequence}\nResolve {summary}?", abort=True, err=True)
    try:
        effect = one.record(ledger, proposal, timeout)
    except OperatorTimeout as error:
        if error.reason != Stage.WAITING.value:
            raise
        click.echo(f"Written, and not recorded yet. Once it is: {consequence}", err=True)
        raise operator_is_silent(ledger.namespace) from None
    if proposal.is_recorded_in(effect):
        click.echo(f"Recorded {summary}. {consequence}", err=output in OBJECT_FORMATS)
    else:
        click.echo(f"It has become {resolution.outcome} meanwhile, without your word.", err=True)
    return effect


def _show(effect: Effect, now: datetime) -> None:
    meta, spec = effect.metadata, effect.spec
    state = known_state(effect, now) + (", with a Conflict" if in_conflict(effect) else "")
    click.echo(visible(f"{meta.namespace}/{meta.name}: {spec.action} {spec.key}"), err=True)
    click.echo(f"Attempt {spec.attempt.number} is {state}. Its history:", err=True)
    click.echo("\n".join(timeline.lines(effect, now, limit=None)), err=True)
