"""How the commands print. Other people's text always goes through `visible`."""

import json
import os
import shlex
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeVar

import click

from kubeffect.api.base import GROUP, Json
from kubeffect.api.effect import Attention, Effect, State
from kubeffect.cli.options import Decorator, current_target
from kubeffect.core.messages.display import visible
from kubeffect.errors import SetupError
from kubeffect.services.errors import OPERATOR_IS_SILENT

T = TypeVar("T")

OBJECT_FORMATS = ("json", "yaml", "name")
_ITEMS_PER_LINE = 1000

_COLOURS: dict[str, str] = {
    State.COMMITTED: "green",
    State.AMBIGUOUS: "yellow",
    State.FAILED: "blue",
    State.EXECUTING: "cyan",
    State.PENDING_APPROVAL: "magenta",
    Attention.CONFLICT: "red",
}
# One long key must not push every other row's columns off the screen.
_WIDEST_COLUMN = 64


def output_option(*formats: str) -> Decorator:
    """`-o`, passed to the command as `output`, which is `None` for its usual text."""
    choice = click.Choice(formats, case_sensitive=False)
    return click.option("--output", "-o", type=choice, help="Print in this format.")


def print_name(name: str) -> None:
    click.echo(f"effect.{GROUP}/{name}")


def print_effect(effect: Effect, output: str) -> None:
    """In one of `OBJECT_FORMATS`, as kubectl would."""
    if output == "name":
        print_name(effect.metadata.name)
    else:
        print_data(effect.to_dict(), output)


def print_effects(effects: Iterable[Effect], output: str) -> None:
    """As one List, of which it holds only an item at a time."""
    if output == "name":
        for effect in effects:
            print_effect(effect, output)
        return
    is_json, is_first = output == "json", True
    empty = _formatted({"apiVersion": "v1", "kind": "List", "items": []}, output)
    for effect in effects:
        if is_json:
            before = f"{empty.partition(']')[0]}\n" if is_first else ",\n"
            item = textwrap.indent(_formatted(effect.to_dict(), output), "    ")
        else:
            before = f"{empty.removesuffix(' []')}\n" if is_first else "\n"
            item = _formatted([effect.to_dict()], output)
        click.echo(before + item, nl=False)
        is_first = False
    click.echo(empty if is_first else "\n  ]\n}" if is_json else "")


def print_data(data: Json | list[Json], output: str) -> None:
    click.echo(_formatted(data, output))


def _formatted(data: Json | list[Json], output: str) -> str:
    """As `json` or `yaml`. Both escape whatever is not printable ASCII."""
    text = json.dumps(data, indent=2)
    if output == "yaml":
        import yaml

        text = yaml.safe_dump(json.loads(text), sort_keys=False).rstrip("\n")
    return text


def say(text: str, *, err: bool = False) -> None:
    """A closed pipe or terminal may cost neither a record its outcome, nor the exit code."""
    try:
        click.echo(text, err=err)
    except OSError:
        stream = sys.stderr if err else sys.stdout
        # Python flushes once more as it exits, and would exit with 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def for_this_cluster(text: str) -> str:
    """Gives the commands that `text` suggests the flags with which this command chose a cluster."""
    return current_target().flags.add_within(text)


def printable_message(message: object) -> str:
    """It keeps its lines. It may quote a server, or a record."""
    return "\n".join(map(visible, for_this_cluster(str(message)).split("\n")))


def warn(message: object) -> None:
    say(printable_message(message), err=True)


def progress_bar(items: Iterable[T], total: int, label: str) -> Iterator[T]:
    """A log gets a line now and then in its place."""
    if total > 1 and sys.stderr.isatty():
        with click.progressbar(items, total, label=label, show_pos=True, file=sys.stderr) as bar:
            yield from bar
        return
    for done, item in enumerate(items, 1):
        yield item
        if done % _ITEMS_PER_LINE == 0:
            click.echo(f"{label}: {done:,} of {total:,}", err=True)


def beside_progress(line: str) -> None:
    """Prints a result while a bar may be on the screen."""
    click.echo("\r\033[K" if sys.stderr.isatty() else "", err=True, nl=False)
    click.echo(visible(line))


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """Made visible, then coloured. `click.echo` drops the colour unless it prints to a terminal."""
    if os.environ.get("NO_COLOR") or not (colour or bold):
        return visible(text)
    return click.style(visible(text), fg=colour, bold=bold or None)


def cell(text: str) -> str:
    """A `State` or an `Attention` gets its colour. The same word in someone's key does not."""
    return styled(text, _COLOURS.get(text) if isinstance(text, State | Attention) else None)


class TablePrinter:
    """Columns as kubectl prints them. A row maps headings to text. Later rows may widen them."""

    def __init__(self, hidden: Collection[str] = ()) -> None:
        self._hidden = hidden
        self._widths: dict[str, int] = {}

    def lines(self, rows: Iterable[Mapping[str, str]]) -> list[str]:
        cells = [{h: cell(row[h]) for h in row if h not in self._hidden} for row in rows]
        if cells and not self._widths:
            cells.insert(0, {heading: heading for heading in cells[0]})
        for row in cells:
            for heading, text in row.items():
                width = min(_width(text), _WIDEST_COLUMN)
                self._widths[heading] = max(width, self._widths.get(heading, 0))
        widths = self._widths.values()
        return ["   ".join(map(_padded, row.values(), widths)).rstrip() for row in cells]

    def print(self, rows: Iterable[Mapping[str, str]]) -> None:
        if lines := self.lines(rows):
            click.echo("\n".join(lines))


def _width(text: str) -> int:
    plain = click.unstyle(text)
    if plain.isascii():
        return len(plain)
    from wcwidth import wcswidth  # Its tables are slow to load, and `exec` imports this module.

    return wcswidth(plain)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tally(counts: Mapping[T, int], order: Iterable[T]) -> str:
    """Such as `2 recorded, 1 skipped`."""
    return ", ".join(f"{counts[name]:,} {name}" for name in order if counts.get(name))


def counted_by_kind(counts: Mapping[str, int]) -> str:
    parts = (counted(count, kind) for kind, count in sorted(counts.items()) if count)
    return " and ".join(parts) or counted(0, "Effect")


def program() -> str:
    """What this command was called by: `kubeffect`, or `kubectl effect`."""
    context = click.get_current_context(silent=True)
    return (context and context.find_root().info_name) or "kubeffect"


def hint(namespace: str | None, *words: str) -> str:
    """A command to run next, which reaches the same cluster as the same user."""
    target, scope = current_target(), ("-n", namespace) if namespace else ("-A",)
    command = target.flags.append_to(f"{program()} {shlex.join([*words, *scope])}")
    user = [f"--as {shlex.quote(target.as_user)}"] if target.as_user else []
    groups = [f"--as-group {shlex.quote(group)}" for group in target.as_groups]
    return visible(" ".join([command, *user, *groups]))


def operator_is_silent(namespace: str | None) -> SetupError:
    again = "this command is safe to run again"
    return SetupError(f"{OPERATOR_IS_SILENT}, and {again}.\nNext: {hint(namespace, 'doctor')}")
