"""`list --ready`, and `acknowledge`."""

import json
from datetime import datetime

import click

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.api.times import format_time
from kubeffect.cli.options import ledger_options
from kubeffect.cli.output import TablePrinter, print_data, print_name, warn
from kubeffect.core.effects import call_context
from kubeffect.core.effects.transitions import known_state
from kubeffect.core.messages.display import age
from kubeffect.core.policy import retries
from kubeffect.engine.context import LedgerContext
from kubeffect.services import bulk, query, ready
from kubeffect.services.query import EffectFilter
from kubeffect.services.ready import Receipt, Work
from kubeffect.services.resolve import sheet

_NONE = "<none>"
_CSV_COLUMNS = ("ready", "ready_since", "context", "receipt")


def print_watch(ledger: LedgerContext, chosen: EffectFilter, output: str | None) -> None:
    if not chosen.everywhere:
        query.require_namespace(ledger)
    table = _table(chosen, output, has_notes=True)
    for batch in ready.watch(ledger, chosen):
        _print_each(batch, table, output, ledger.now())


def print_list(found: list[Work], chosen: EffectFilter, output: str | None, now: datetime) -> None:
    if output == "csv":
        cells = {work.effect.metadata.uid: _cells(work) for work in found}
        extra = sheet.Extra(_CSV_COLUMNS, lambda effect: cells[effect.metadata.uid])
        click.echo("\n".join(sheet.lines((work.effect for work in found), now, extra)).encode())
    elif output in ("json", "yaml"):
        items = [_object(work) for work in found]
        print_data({"apiVersion": "v1", "kind": "List", "items": items}, output)
    else:
        has_notes = any(retries.block_of(work.effect) for work in found)
        _print_each(found, _table(chosen, output, has_notes=has_notes), output, now)


def _table(chosen: EffectFilter, output: str | None, *, has_notes: bool) -> TablePrinter:
    shown = {"NAMESPACE": chosen.everywhere, "NOTE": has_notes, "RECEIPT": output == "wide"}
    return TablePrinter([heading for heading, is_shown in shown.items() if not is_shown])


def _print_each(found: list[Work], table: TablePrinter, output: str | None, now: datetime) -> None:
    if output in (None, "wide"):
        table.print(_row(work, now) for work in found)
        return
    for work in found:
        if output == "name":
            print_name(work.effect.metadata.name)
        elif output == "jsonl":
            click.echo(json.dumps(_identity(work.effect, now) | _readiness(work)))
        else:
            click.echo("---\n" if output == "yaml" else "", nl=False)
            print_data(_object(work), str(output))


def _identity(effect: Effect, now: datetime) -> Json:
    return {
        "namespace": effect.metadata.namespace,
        "name": effect.metadata.name,
        "key": effect.spec.key,
        "action": effect.spec.action,
        "state": known_state(effect, now),
    }


def _readiness(work: Work) -> Json:
    return {
        "reason": work.reason,
        "since": format_time(work.since),
        "context": call_context.from_text(work.effect.spec.attempt.context),
        "receipt": str(Receipt.of(work.effect)),
    }


def _object(work: Work) -> Json:
    return work.effect.to_dict() | {"ready": _readiness(work)}


def _cells(work: Work) -> tuple[str, ...]:
    since, context = work.since.replace(microsecond=0), work.effect.spec.attempt.context
    return work.reason, format_time(since), context or "", str(Receipt.of(work.effect))


def _row(work: Work, now: datetime) -> dict[str, str]:
    effect = work.effect
    return {
        "NAMESPACE": effect.metadata.namespace,
        "KEY": effect.spec.key,
        "ACTION": effect.spec.action,
        "STATE": known_state(effect, now),
        "READY": work.reason,
        "AGE": age(now - work.since),
        "NOTE": retries.block_of(effect) or _NONE,
        "RECEIPT": str(Receipt.of(effect)),
        "CONTEXT": effect.spec.attempt.context or _NONE,
    }


def _receipt(text: str) -> Receipt:
    if receipt := Receipt.parse(text):
        return receipt
    raise click.BadParameter(
        f"{text!r:.80} is not a receipt. A key would not say what you have seen. Take the receipt "
        "from `list --ready -o wide`, or `-o jsonl`."
    )


@click.command()
@click.argument("receipts", metavar="RECEIPT...", nargs=-1, required=True, type=_receipt)
@ledger_options("executor")
def acknowledge(ledger: LedgerContext, receipts: tuple[Receipt, ...]) -> None:
    """Say that ready work has been taken up, so that `list --ready` stops showing it.

    `list --ready -o wide` and `-o jsonl` give each RECEIPT, which names its own namespace. It
    clears only the readiness that was listed, and is safe to repeat.
    """
    results = bulk.each(lambda receipt: ready.redeem(ledger, receipt), receipts)
    for receipt, is_cleared in zip(receipts, results, strict=True):
        if is_cleared:
            click.echo(f"{receipt} acknowledged")
        else:
            warn(f"{receipt} cleared nothing: its Effect has had a later answer, or has gone.")
