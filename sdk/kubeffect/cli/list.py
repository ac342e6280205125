import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from itertools import islice

import click

from kubeffect.api.effect import Effect
from kubeffect.api.times import format_time
from kubeffect.cli.coverage import coverage
from kubeffect.cli.filters import DEFAULT, adoption_options, filter_options
from kubeffect.cli.options import ledger_options
from kubeffect.cli.output import (
    OBJECT_FORMATS,
    TablePrinter,
    hint,
    output_option,
    print_data,
    print_effect,
    print_effects,
)
from kubeffect.cli.ready import print_list, print_watch
from kubeffect.core.effects import adoption
from kubeffect.core.effects.attention import GIVEN_UP, attention_of, is_given_up
from kubeffect.core.effects.transitions import known_state
from kubeffect.core.messages.display import age
from kubeffect.core.policy import retries
from kubeffect.engine.context import LedgerContext
from kubeffect.services import query, ready
from kubeffect.services.policy import SpecReader, spec_reader
from kubeffect.services.query import EffectFilter, since
from kubeffect.services.resolve import sheet

_NONE = "<none>"


@click.command("list")
@filter_options
@adoption_options
@click.option("--summary", is_flag=True, help="Count them by action and reason.")
@click.option("--watch", "-w", is_flag=True, help="Then print each change, until interrupted.")
@output_option("wide", "csv", "jsonl", *OBJECT_FORMATS)
@ledger_options("viewer", allow_all=True)
def list_(
    ledger: LedgerContext, chosen: EffectFilter, summary: bool, watch: bool, output: str | None
) -> None:
    """List the Effects that need attention, oldest first.

    A lapsed lease is listed as AMBIGUOUS, even while the operator is down. `-o csv` has empty
    `outcome` and `reason` columns, to fill in for `resolve -f`.

    `--ready --watch -o jsonl` prints a line whenever work becomes ready, with its context and the
    receipt that `acknowledge` takes.
    """
    if summary and (watch or output not in (None, "json", "yaml")):
        raise click.UsageError("--summary goes with -o json or -o yaml, and not with --watch.")
    if watch and output == "csv":
        raise click.UsageError("-o csv does not go with --watch. Leave one out.")
    if output == "jsonl" and not chosen.ready:
        raise click.UsageError("-o jsonl goes with --ready. Otherwise use -o json.")
    # Ready work is read by programs, which would take a part of it for the whole.
    with coverage(
        ledger, everywhere=chosen.everywhere, allow_mirrors=not chosen.ready, is_watch=watch
    ):
        if chosen.ready and watch:
            print_watch(ledger, chosen, output)
        elif chosen.ready and not summary:
            if not (found := ready.search(ledger, chosen)):
                _say_that_none_match(chosen, chosen.namespace(ledger))
            print_list(found, chosen, output, ledger.now())
        else:
            _list(ledger, chosen, summary, watch, output)


def _list(
    ledger: LedgerContext, chosen: EffectFilter, summary: bool, watch: bool, output: str | None
) -> None:
    listed = query.search(ledger, chosen) if watch else None
    effects = query.stream(ledger, chosen) if listed is None else listed
    is_long = not isinstance(effects, list)
    if not effects:
        _say_that_none_match(chosen, chosen.namespace(ledger))
    elif is_long and not summary:
        order = "so they are printed as they are read, and not oldest first"
        click.echo(f"More than {query.MAX_SORTED:,} Effects match, {order}.", err=True)
    hidden = [] if output == "wide" else ["ATTEMPT", "HOST", "NAME", "ARGUMENTS"]
    if not (chosen.would_replay or chosen.would_refuse):
        hidden += ["WOULD-REPLAY", "WOULD-REFUSE"]
    if not (watch or is_long or any(_note(effect, ledger.now()) for effect in effects)):
        hidden += ["NOTE"]
    table = TablePrinter(hidden if chosen.everywhere else ["NAMESPACE", *hidden])
    if summary:
        _summarise(ledger, chosen, effects, table, output)
    elif listed is not None:
        _print_each(ledger, listed, table, output)
        for effect in query.changes(ledger, chosen, listed):
            _print_each(ledger, [effect], table, output)
    elif output == "csv":
        for line in sheet.lines(effects, ledger.now()):
            # As bytes, so that the file is UTF-8 whatever the terminal's encoding.
            click.echo(line.encode())
    elif output in OBJECT_FORMATS:
        print_effects(effects, output)
    else:
        rest = iter(effects)
        while page := list(islice(rest, query.MAX_SORTED)):
            _print_each(ledger, page, table, output)


def _say_that_none_match(chosen: EffectFilter, namespace: str | None) -> None:
    where = f"the namespace {namespace}" if namespace else "any namespace"
    if replace(chosen, everywhere=False) != DEFAULT:
        needy = " that needs attention" if chosen.needs_attention else ""
        needy = " that is ready" if chosen.ready else needy
        click.echo(f"No Effect{needy} in {where} matches.", err=True)
        if chosen.would_refuse not in (None, query.ANY_REASON):
            click.echo(f"For the reasons that were counted: {hint(namespace, 'stats')}", err=True)
    else:
        rest = hint(namespace, "list", "--all")
        click.echo(f"Nothing needs attention in {where}. For the rest: {rest}", err=True)


def _print_each(
    ledger: LedgerContext, effects: list[Effect], table: TablePrinter, output: str | None
) -> None:
    if output in OBJECT_FORMATS:
        for effect in effects:
            click.echo("---\n" if output == "yaml" else "", nl=False)
            print_effect(effect, output)
    else:
        now, spec_of = ledger.now(), spec_reader(ledger)
        table.print(_row(effect, _attention(effect, spec_of, now), now) for effect in effects)


def _attention(effect: Effect, spec_of: SpecReader, now: datetime) -> str | None:
    return query.APPROVED if query.is_approved(effect, spec_of, now) else attention_of(effect, now)


def _note(effect: Effect, now: datetime) -> str | None:
    """What the state alone would hide."""
    if is_given_up(effect, now):
        return GIVEN_UP
    return "Seeded" if adoption.is_seeded(effect) else retries.block_of(effect)


def _row(effect: Effect, attention: str | None, now: datetime) -> dict[str, str]:
    attempt, arguments = effect.spec.attempt, effect.spec.attempt.arguments
    reasons = sorted(adoption.would_refuse(effect).items())
    return {
        "NAMESPACE": effect.metadata.namespace,
        "KEY": effect.spec.key,
        "ACTION": effect.spec.action,
        "STATE": known_state(effect, now),
        "ATTENTION": attention or _NONE,
        "AGE": age(now - since(effect, now)),
        "NOTE": _note(effect, now) or _NONE,
        "WOULD-REPLAY": str(adoption.would_replay(effect)),
        "WOULD-REFUSE": ",".join(f"{reason}={count}" for reason, count in reasons) or "0",
        "ATTEMPT": str(attempt.number),
        "HOST": attempt.host or _NONE,
        "NAME": effect.metadata.name,
        "ARGUMENTS": json.dumps(arguments, ensure_ascii=False) if arguments else _NONE,
    }


def _reason(effect: Effect, spec_of: SpecReader, now: datetime) -> str:
    if is_given_up(effect, now):
        return GIVEN_UP
    return retries.block_of(effect) or _attention(effect, spec_of, now) or known_state(effect, now)


def _summarise(
    ledger: LedgerContext,
    chosen: EffectFilter,
    effects: Iterable[Effect],
    table: TablePrinter,
    output: str | None,
) -> None:
    groups: dict[tuple[str, str, str], tuple[datetime, datetime, int]] = {}
    spec_of = spec_reader(ledger)
    for effect in effects:
        now = ledger.now()
        work = ready.work_of(effect, spec_of, now) if chosen.ready else None
        reason = work.reason if work else _reason(effect, spec_of, now)
        labels = (effect.metadata.namespace, effect.spec.action, reason)
        at = chosen.since_of(effect, spec_of, now)
        oldest, newest, count = groups.get(labels, (at, at, 0))
        groups[labels] = min(oldest, at), max(newest, at), count + 1
    data, rows, now = [], [], ledger.now()
    for labels in sorted(groups, key=lambda labels: groups[labels][0]):
        oldest, newest, count = groups[labels]
        group = dict(zip(("namespace", "action", "reason"), labels, strict=True))
        data.append({**group, "count": count, "oldest": format_time(oldest)})
        ages = {"OLDEST": age(now - oldest), "NEWEST": age(now - newest)}
        rows.append({k.upper(): v for k, v in group.items()} | {"COUNT": str(count)} | ages)
    if output:
        print_data(data, output)
    else:
        table.print(rows)
