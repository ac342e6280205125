"""A check that a caller runs itself, on a doubt that it has met. The engine records the answer."""

from datetime import datetime

from kubeffect.api.effect import Effect
from kubeffect.api.observation import Observation
from kubeffect.core.claims import refusals
from kubeffect.core.verification import findings, hook_answers
from kubeffect.core.verification.finality import HookCheck
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import AmbiguousEffect
from kubeffect.store.errors import StoreError, Unreadable
from kubeffect.store.writes import change


def record(
    context: LedgerContext,
    doubt: Effect,
    check: HookCheck,
    observation: Observation,
    *,
    store_result: bool,
) -> None:
    """Returns once the doubt is gone, so that the caller can claim again."""
    store, subject, deadline = context.store, context.subject(doubt.spec.key), context.deadline()
    user: str | None = None

    def decide(effect: Effect | None, now: datetime) -> Effect | None:
        nonlocal user
        if effect is None or effect.metadata.uid != doubt.metadata.uid:
            return None
        user = store.user(deadline)
        return hook_answers.record(effect, check, observation, user, now, store_result=store_result)

    try:
        effect = change(store, Effect, subject.namespace, subject.name, decide, deadline)
    except Unreadable:
        return  # The next claim reads it too, and says why it cannot.
    except StoreError as error:
        # Not LedgerUnavailable, which would tell the caller that nothing has run.
        why = error.diagnose(subject.namespace, "kubeffect-settler", user)
        message = f"It is in doubt, and its hook's answer was not recorded. {why.message}"
        raise subject.error(AmbiguousEffect, why.reason, message, why.command) from None
    now = store.now()
    if effect is None or effect.spec.attempt.id != check.attempt_id:
        return
    if remaining := refusals.unsettled(subject, effect, now):
        why_not = findings.weigh(effect, check, observation, now).explanation
        remaining.args = (f"{remaining.args[0]} {why_not}",)
        raise remaining
