"""What `kubeffect exec` makes of its command line. No message repeats a value."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal

import click

from kubeffect.api.base import Json
from kubeffect.cli.options import target_of
from kubeffect.cli.typed_keys import require_expanded, require_key, require_usable
from kubeffect.core.effects.idempotency import AdoptedKeyTemplate
from kubeffect.core.effects.keys import KeyTemplate
from kubeffect.core.runs.stops import stop_for
from kubeffect.engine.context import LedgerContext
from kubeffect.engine.runs import membership
from kubeffect.errors import InvalidCall
from kubeffect.store.target import Target

_LAST_PLAIN_EXIT_CODE = 127
_PLACEHOLDER = re.compile(r"\{\{|\{([\w.]+)\}")
_FORMATTED = re.compile(r"(?<![{$])\{([\w.]+)(?::[^{}]*)?\}")


class WrappingCommand(click.Command):
    """Insists on `--`, so that no flag of the wrapped command is ever taken for one of ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        own, after = args[:end], tuple(args[end + 1 :])
        try:
            rest = super().parse_args(ctx, args)
            if not ctx.resilient_parsing and ctx.params["command"] != after:
                raise click.UsageError("Put -- between kubeffect's options and the command.", ctx)
        except click.UsageError as error:
            _stop_the_run(error, _target_among(own))
            raise
        return rest


def _target_among(args: list[str]) -> Target:
    """From a command line that cannot be read as a whole."""
    flags = [click.Option(["--kubeconfig"]), click.Option(["--context"])]
    lenient = click.Command(None, params=[*flags], add_help_option=False)
    found = lenient.make_context(None, args, resilient_parsing=True, ignore_unknown_options=True)
    return target_of(found.params)


@contextmanager
def stopping_the_run(kind: type[BaseException], target: Target) -> Iterator[None]:
    try:
        yield
    except kind as error:
        _stop_the_run(error, target)
        raise


def _stop_the_run(error: BaseException, target: Target) -> None:
    """A script may ignore our exit code, and its run would pass for complete without this step."""
    if isinstance(error, click.UsageError):
        error = InvalidCall("The command line is wrong.", reason="InvalidArgument")
    with suppress(InvalidCall):  # The variable names no run.
        if member := membership.current():
            member.context = LedgerContext(target, member.namespace)
            member.stop(stop_for(error))


def exit_codes(_: click.Context, __: click.Parameter, lists: Sequence[str]) -> frozenset[int]:
    words = [word.strip() for text in lists for word in text.split(",")]
    if not all(
        re.fullmatch("[0-9]{1,3}", w) and 0 < int(w) <= _LAST_PLAIN_EXIT_CODE for w in words
    ):
        raise click.BadParameter(
            f"list codes from 1 to {_LAST_PLAIN_EXIT_CODE}, like 100,101. "
            "A shell uses the higher ones for a command that was killed."
        )
    return frozenset(map(int, words))


def arguments_of(texts: Sequence[str], documents: Sequence[str]) -> Json:
    arguments: Json = {}
    for flag, pairs in (("--arg", texts), ("--json-arg", documents)):
        for pair in pairs:
            name, equals, value = pair.partition("=")
            if not (equals and name.isidentifier()):
                raise click.UsageError(f"{flag} takes NAME=VALUE, with a name like order_id.")
            if name in arguments:
                raise click.UsageError(f"The argument {name} is given twice. Give it once.")
            require_expanded(value, f"The argument {name}")
            arguments[name] = value if flag == "--arg" else _parsed(name, value)
    return arguments


def key_of(key: str | None, template: str | None, arguments: Json) -> str:
    if key is not None and template is None:
        for name in arguments:
            if f"{{{name}}}" in key and f"${{{name}}}" not in key:
                raise click.UsageError(f"--key does not fill in {{{name}}}. Use --key-template.")
        require_key(key)
        return key
    if template is not None and key is None:
        return _filled(template, arguments)
    raise click.UsageError("Give one of --key and --key-template.")


def idempotency_key_of(text: str, arguments: Json) -> str:
    """A template if it has a brace. Its values are not escaped, as no script's were."""
    what = "The idempotency key"
    if "{" not in text:
        require_key(text, what)
        return text
    require_usable(_FORMATTED.sub("0", text), what)
    key = AdoptedKeyTemplate(text).fill(arguments)
    _require_usable_values(_FORMATTED.findall(text), arguments)
    return key


def _filled(template: str, arguments: Json) -> str:
    """Its parts are checked before they are escaped, which would hide what is wrong."""
    require_usable(
        _PLACEHOLDER.sub(lambda found: "0" if found[1] else found[0], template), "The key"
    )
    key = KeyTemplate(template).fill(arguments)
    _require_usable_values(_PLACEHOLDER.findall(template), arguments)
    return key


def _require_usable_values(paths: Sequence[str], arguments: Json) -> None:
    for path in filter(None, paths):
        require_usable(KeyTemplate(f"{{{path}}}").fill(arguments), f"The argument {path}")


def _parsed(name: str, text: str) -> object:
    try:
        return json.loads(text, parse_float=Decimal)
    except (ValueError, ArithmeticError, RecursionError):
        raise click.UsageError(f"--json-arg {name} is not JSON. For text, use --arg.") from None
