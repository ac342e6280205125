"""`--call-context`, which is `kubeffect.context` on a command line. `--context` is kubectl's."""

import json
from collections.abc import Sequence

import click

from kubeffect.api.base import Json
from kubeffect.cli.typed_keys import require_expanded
from kubeffect.core.effects.call_context import checked
from kubeffect.errors import InvalidCall


def _context(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> Json:
    """No message repeats a value. As in nested blocks, the later of two values counts."""
    values: Json = {}
    for text in texts:
        require_expanded(text, "The call's context")
        name, equals, value = text.partition("=")
        if text.lstrip().startswith("{"):
            values |= _object(text)
        elif equals and name.isidentifier():
            values[name] = value
        else:
            raise click.BadParameter("give NAME=TEXT, such as agent=refunds, or a JSON object.")
    try:
        return checked(values)
    except InvalidCall as error:
        raise click.BadParameter(error.args[0]) from None


def _object(text: str) -> Json:
    try:
        values: Json = json.loads(text)
    except (ValueError, RecursionError):
        raise click.BadParameter("it starts with {, and is not a JSON object.") from None
    return values


call_context_option = click.option(
    "--call-context",
    multiple=True,
    metavar="NAME=TEXT",
    callback=_context,
    help="What rules see as `context`. It may be a JSON object instead, and may be repeated.",
)
