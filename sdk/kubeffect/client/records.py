"""An Effect as an application reads it."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from kubeffect.api.effect import Attention, Effect, State
from kubeffect.core.effects import call_context, history
from kubeffect.core.effects.attention import attention_of
from kubeffect.core.effects.transitions import known_state
from kubeffect.engine.context import LedgerContext
from kubeffect.services import query


@dataclass(frozen=True)
class EffectRecord:
    namespace: str
    name: str
    action: str
    key: str
    state: State
    """A lapsed lease reads as `AMBIGUOUS`, whether or not anyone has noticed it."""
    attention: Attention | None
    attempt: int
    arguments: dict[str, Any]
    """Those that the policy records."""
    context: dict[str, Any]
    """What the latest attempt's caller gave to `kubeffect.context`."""
    idempotency_key: str
    """What the latest attempt had for the provider."""
    result: Any
    """The stored result of a committed Effect as JSON data, or `None`."""
    resource: dict[str, Any] = field(repr=False)
    """The whole object, as `kubectl get -o json` shows it."""

    @classmethod
    def _of(cls, effect: Effect, now: datetime) -> Self:
        state = known_state(effect, now)
        result = history.stored_result(effect) if state is State.COMMITTED else None
        return cls(
            namespace=effect.metadata.namespace,
            name=effect.metadata.name,
            action=effect.spec.action,
            key=effect.spec.key,
            state=state,
            attention=attention_of(effect, now),
            attempt=effect.spec.attempt.number,
            arguments=effect.spec.attempt.arguments or {},
            context=call_context.from_text(effect.spec.attempt.context),
            idempotency_key=effect.spec.attempt.idempotency_key,
            result=_parsed(result),
            resource=effect.to_dict(),
        )


def _parsed(text: str | None) -> Any:
    try:
        return json.loads(text or "null")
    except ValueError:
        return None  # Another client wrote it, and the rest of the record is still worth reading.


def read(context: LedgerContext, key: str) -> EffectRecord | None:
    with context.explained(key):
        effect = query.by_key(context, key)
    return EffectRecord._of(effect, context.now()) if effect else None
