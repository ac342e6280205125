"""The flags that choose many Effects at once."""

import functools
import re
from contextlib import suppress
from dataclasses import fields
from datetime import datetime, timedelta
from typing import Any

import click

from kubeffect.api.effect import ACTION_PATTERN, State
from kubeffect.cli.options import Command, duration, stacked
from kubeffect.services.query import ANY_REASON, EffectFilter

DEFAULT = EffectFilter(needs_attention=True)
"""What is chosen when no filter is given."""

# Each of these also chooses Effects that need no attention.
_WIDENING = ("states", "awaiting_retry", "ready", "seeded", "would_replay", "would_refuse")


def _action(text: str) -> str:
    if not re.fullmatch(rf"{ACTION_PATTERN}\*?|\*", text):
        raise click.BadParameter("give one action, such as stripe.refund, or a prefix: 'stripe.*'.")
    return text


def _start(text: str) -> timedelta | datetime:
    with suppress(ValueError, click.BadParameter):
        if "-" not in text and not text.isdecimal():
            return duration(text)
        if (start := datetime.fromisoformat(text)).tzinfo:
            return start
    raise click.BadParameter(
        "give a duration, such as 90m or 2d, or a time with its zone: 2030-01-31T14:00:00Z."
    )


action_option = click.option(
    "--action", metavar="NAME", type=_action, help="Only this action. It may end in *."
)
since_option = click.option(
    "--since",
    metavar="WHEN",
    type=_start,
    help="Only those no older than this: 90m, 2d or 2030-01-31T14:00:00Z.",
)
adoption_options = stacked(
    click.option("--seeded", is_flag=True, help="Those that `seed` recorded."),
    click.option(
        "--would-replay",
        is_flag=True,
        help="Those where a call ran under mode: Observe that Enforce would have replayed.",
    ),
    click.option(
        "--would-refuse",
        metavar="[REASON]",
        is_flag=False,
        flag_value=ANY_REASON,
        help="Those where a call ran that Enforce would have refused, perhaps for this reason.",
    ),
)
"""For a command that also has `filter_options`, which puts these into `chosen`."""


def filter_options(command: Command) -> Command:
    """These flags, and the `-A` of `ledger_options`, passed to the command as `chosen`."""

    @action_option
    @click.option(
        "--state",
        "states",
        multiple=True,
        metavar="STATE",
        type=click.Choice(State, case_sensitive=False),
        help=f"Those in this state, needing attention or not: {', '.join(State)}. May be repeated.",
    )
    @since_option
    @click.option(
        "--awaiting-retry",
        is_flag=True,
        help="Doubts that were settled as FAILED, and that a retry would now run.",
    )
    @click.option(
        "--ready",
        is_flag=True,
        help="Work that was held up and has its answer, until the application acknowledges it.",
    )
    @click.option("--all", "everything", is_flag=True, help="Also those that need no attention.")
    @functools.wraps(command)
    def with_filter(everything: bool, **options: Any) -> None:
        given = {f.name: options.pop(f.name) for f in fields(EffectFilter) if f.name in options}
        needs_attention = not (everything or any(map(given.get, _WIDENING)))
        command(chosen=EffectFilter(**given, needs_attention=needs_attention), **options)

    return with_filter
