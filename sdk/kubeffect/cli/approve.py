import json
import sys
from datetime import datetime

import click

from kubeffect.api.effect import Effect
from kubeffect.api.policy import Approvals
from kubeffect.api.times import format_time
from kubeffect.cli.lookup import complete_effect, find_effect
from kubeffect.cli.options import ledger_options, operator_timeout_option, stacked
from kubeffect.cli.output import operator_is_silent
from kubeffect.core.messages.display import visible
from kubeffect.core.policy import approvals
from kubeffect.core.policy.evaluation import Denial
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import OperatorTimeout
from kubeffect.services import approve as service
from kubeffect.services.delivery import Stage, record_of
from kubeffect.services.descriptions.consequences import OF_DENIAL, after_approval
from kubeffect.services.policy import policy_of


def _reason(text: str) -> str | None:
    try:
        return service.storable_reason(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


_options = stacked(
    click.argument("key", shell_complete=complete_effect),
    click.option(
        "--attempt",
        type=click.IntRange(min=1),
        metavar="NUMBER",
        help="The attempt that you read; any other is refused. Without it, a terminal asks.",
    ),
    click.option("--reason", metavar="TEXT", type=_reason, help="Why, for the history."),
    operator_timeout_option("30s"),
    ledger_options("approver"),
)


@click.command()
@_options
def approve(
    ledger: LedgerContext, key: str, attempt: int | None, reason: str | None, timeout: float
) -> None:
    """Approve the request under KEY, which may also be the Effect's name.

    This runs nothing: the call runs once, when its caller comes back.
    """
    _decide("Approve", ledger, key, attempt, reason, timeout)


@click.command()
@_options
def deny(
    ledger: LedgerContext, key: str, attempt: int | None, reason: str | None, timeout: float
) -> None:
    """Deny the request under KEY, which may also be the Effect's name.

    This is final: the same arguments are refused under that key from then on.
    """
    _decide("Deny", ledger, key, attempt, reason, timeout)


def _decide(
    decision: service.ApprovalDecision,
    ledger: LedgerContext,
    key: str,
    attempt: int | None,
    reason: str | None,
    timeout: float,
) -> None:
    user, shown = ledger.cluster_user(), find_effect(ledger, key)
    policy = policy_of(ledger, shown)
    terms = Approvals() if isinstance(policy, Denial) else policy.spec.approval_terms
    service.require_open(record_of(shown), user)
    click.echo(_describe(record_of(shown), terms, ledger.now()))
    if attempt is None and sys.stdin.isatty():
        click.confirm(f"{decision} it as {visible(user)}?", abort=True)
    try:
        stored = service.decide(
            ledger, shown, decision, reason=reason, attempt=attempt, timeout=timeout
        )
    except OperatorTimeout as error:
        if error.reason != Stage.WAITING.value:
            raise
        click.echo("Written on its mirror. It does not count until it is recorded.", err=True)
        raise operator_is_silent(ledger.namespace) from None
    if decision == "Deny":
        click.echo(f"Denied as {visible(user)}. {OF_DENIAL}")
    else:
        click.echo(f"Approved as {visible(user)}. {after_approval(stored, policy, ledger.now())}")


def _describe(effect: Effect, terms: Approvals, now: datetime) -> str:
    attempt, counting = effect.spec.attempt, approvals.live(effect, terms, now)
    arguments = [
        f"{json.dumps(name, ensure_ascii=False)}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in (attempt.arguments or {}).items()
    ]
    flaws = approvals.void_approvals(effect, terms, now)
    given = [
        f"{user} at {format_time(each.at)}{f', which {flaws[user]}' if user in flaws else ''}"
        for user, each in (effect.spec.approvals or {}).items()
    ]
    rows = {
        "Effect": [f"{effect.metadata.namespace}/{effect.metadata.name}"],
        "Action": [effect.spec.action],
        "Key": [effect.spec.key],
        "Attempt": [str(attempt.number)],
        "Requested by": [attempt.by],
        "Arguments": arguments or ["none are recorded: the policy's `record` names those to show"],
        "Caller says": [attempt.context] if attempt.context else [],
        "Approvals": [f"{len(counting)} of {approvals.required(effect, terms)}", *given],
    }
    return "\n".join(
        f"{'' if index else f'{label}:':<15}{visible(line)}"
        for label, lines in rows.items()
        for index, line in enumerate(lines)
    )
