"""Ask the operator to have a verifier check what happened."""

import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from kubeffect.api.effect import RECONCILE_ANNOTATION, Answer, Effect, State
from kubeffect.core import agents
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.transitions import CONFLICT, in_conflict
from kubeffect.core.verification.evidence import open_request, with_request
from kubeffect.engine.context import LedgerContext
from kubeffect.services import bulk, delivery, query
from kubeffect.services.delivery import Sent, Stage
from kubeffect.services.errors import refused, timed_out
from kubeffect.services.feed import address
from kubeffect.store.errors import StoreError
from kubeffect.store.writes import update

DECLINED, UNANSWERED = "declined", "unanswered"


def candidates(ledger: LedgerContext, chosen: query.EffectFilter) -> list[Effect]:
    """Of a request that awaits approval, there is nothing to find at the provider."""
    return [e for e in query.search(ledger, chosen) if e.status.state is not State.PENDING_APPROVAL]


def many(
    ledger: LedgerContext,
    effects: Sequence[Effect],
    timeout: float,
    progress: bulk.Progress = bulk.no_progress,
) -> list[Sent]:
    """Each as it is once answered, or when time ran out."""
    request = f"kubeffect-{secrets.token_hex(6)}"
    asking = partial(with_request, request=request)

    def decide(effect: Effect | None, _: datetime) -> Effect | None:
        if effect is None:
            return None
        is_ours = (effect.metadata.annotations or {}).get(RECONCILE_ANNOTATION) == request
        # An open request will do, so that a second run adds no second check.
        return None if is_ours or open_request(effect) else asking(effect)

    def is_answered(effect: Effect) -> bool:
        return open_request(effect) is None

    samples = {effect.metadata.namespace: effect for effect in effects}
    writable = {name for name, effect in samples.items() if _row_takes(ledger, effect, asking)}
    on_rows = [effect for effect in effects if effect.metadata.namespace in writable]
    others = [effect for effect in effects if effect.metadata.namespace not in writable]
    delivery.check_permissions(ledger, others, asking, timeout)
    results = delivery.send_directly(ledger, on_rows, decide, is_answered, timeout, progress)
    sent = delivery.send(ledger, others, decide, is_answered, timeout, progress)
    results |= dict(zip(map(address, others), sent, strict=True))
    return [results[address(effect)] for effect in effects]


def _row_takes(ledger: LedgerContext, effect: Effect, asking: Callable[[Effect], Effect]) -> bool:
    """Whether the database role may ask on the row, as a worker must, which has no cluster."""
    # A server's role must not speak for a person.
    if (rows := ledger.rows_of(effect.metadata.namespace)) is None or ledger.target.person:
        return False
    deadline = ledger.deadline()

    def try_it(timeout: float) -> None:
        if row := rows.get(Effect, *address(effect), deadline):
            rows.replace(asking(row), timeout, dry_run=True)

    try:
        deadline.retry(try_it)
    except StoreError as error:
        if not error.is_refusal:
            raise
        return False
    return True


def one(ledger: LedgerContext, effect: Effect, timeout: float) -> Effect:
    """Returns once a verifier has given a verdict. Raises `ChangeRefused` or `OperatorTimeout`."""
    (sent,) = many(ledger, [effect], timeout)
    if (latest := sent.effect) is None:
        raise refused(effect, "NotFound", "It was deleted before it was checked.")
    if (answer := answer_of(sent)) is None:
        if latest.status.check:
            raise timed_out(latest, "CheckRunning", "Its check is still under way")
        raise delivery.timeout_error(latest, sent.stage)
    if verdict_of(sent) == DECLINED:
        raise refused(latest, answer.reason, answer.message)
    return latest


def ask_for_agent(ledger: LedgerContext, effect: Effect) -> Effect:
    """It does not wait, and asks only as often as an agent may."""

    def decide(current: Effect, now: datetime) -> Effect | None:
        if not agents.may_ask_for_check(current, now):
            return None
        return with_request(current, f"mcp-{secrets.token_hex(6)}")

    return update(ledger.store, effect, decide)


def answer_of(sent: Sent) -> Answer | None:
    """A record that the request has not reached still has the answer to an earlier one."""
    stage, effect = sent
    return effect.status.last_handled_reconcile if effect and stage is Stage.ANSWERED else None


def standing_of(sent: Sent) -> str:
    """`verdict_of`, but a duplicate or a wrong value is a `CONFLICT`, and is never an absence."""
    is_conflict = answer_of(sent) and sent.effect and in_conflict(sent.effect)
    return CONFLICT if is_conflict else verdict_of(sent)


def verdict_of(sent: Sent) -> str:
    """A `Verdict`, `DECLINED` or `UNANSWERED`."""
    if (answer := answer_of(sent)) is None:
        return UNANSWERED
    return answer.verdict if answer.reason in set(Reason) else DECLINED
