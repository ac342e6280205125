"""`kubeffect policy explain`: what policy says to a call, without making it."""

import json
import sys
from decimal import Decimal

import click

from kubeffect.api.base import Json
from kubeffect.cli.call_context import call_context_option
from kubeffect.cli.options import ledger_options
from kubeffect.core.effects.arguments import Unusable, plain
from kubeffect.core.effects.keys import check_action
from kubeffect.core.messages.display import visible
from kubeffect.engine.context import LedgerContext
from kubeffect.services import policy as service

_REFUSED = 3


@click.group()
def policy() -> None:
    """Ask about EffectPolicies."""


def _arguments(text: str) -> Json:
    try:
        arguments = plain(json.loads(text, parse_float=Decimal))
    except (Unusable, RecursionError):
        raise click.BadParameter("it nests too deeply.") from None
    except (ValueError, ArithmeticError) as error:
        raise click.BadParameter(f"it is not usable JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise click.BadParameter("give an object, such as '{\"amount\": 100}'.")
    return arguments


@policy.command()
@click.argument("action")
@click.option(
    "--args",
    "arguments",
    default="{}",
    metavar="JSON",
    type=_arguments,
    help="The call's arguments, by name.",
)
@call_context_option
@click.option(
    "--filename",
    "-f",
    "paths",
    multiple=True,
    metavar="PATH",
    help="Read policies from this file or folder, or - for standard input, not from the cluster.",
)
@click.option(
    "--user", metavar="NAME", help="The caller that rules see. Default: you; with -f, nobody."
)
@click.option("--output", "-o", type=click.Choice(["text", "json"]), default="text")
@ledger_options("viewer")
def explain(
    action: str,
    arguments: Json,
    call_context: Json,
    paths: tuple[str, ...],
    user: str | None,
    output: str,
    ledger: LedgerContext,
) -> None:
    """Say which policy and rule decide a call of ACTION, and its key. Nothing is written.

    Exits with 0 if the call is allowed or needs approval, and 3 if it is denied or paused. Under
    `mode: Observe` every call runs, and both the answer and the exit code are those of Enforce.
    """
    check_action(action)
    if paths:
        from kubeffect.lint.policies import SeveralNamespaces, policies_in

        try:
            policies = policies_in(paths, ledger.chosen_namespace)
        except SeveralNamespaces as error:
            raise click.UsageError(f"{visible(str(error))} Choose one with -n.") from None
    else:
        policies, user = service.policies(ledger), user or ledger.user()
    is_allowed, facts = service.explain(policies, action, arguments, user or "", call_context)
    if output == "json":
        click.echo(json.dumps(facts, indent=2))
    else:
        for name, value in facts.items():
            text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value)
            click.echo(
                f"{name[0].upper() + name[1:] + ':':<10}{visible(' '.join(text.splitlines()))}"
            )
    if not is_allowed:
        sys.exit(_REFUSED)
