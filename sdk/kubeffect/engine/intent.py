"""What a way in asks the engine for, and the answers other than a held claim."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.api.worker import Worker
from kubeffect.core.effects.callers import Caller
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.identity import Identity
from kubeffect.core.messages.subject import Subject
from kubeffect.core.policy.evaluation import PolicyInput
from kubeffect.engine import processes
from kubeffect.errors import EffectError
from kubeffect.store.protocol import BoundPod


@dataclass(frozen=True, repr=False)
class Intent:
    """One call that somebody means to make."""

    action: str
    key: str
    name: str
    identity: Identity
    arguments: Json
    """As plain data, without those that are ignored."""
    named: Mapping[str, object]
    """As they were passed, for a policy's key template."""
    compensates: str | None = None
    """The name of the Effect that it undoes."""
    idempotency: IdempotencyOptions = field(default_factory=IdempotencyOptions)
    context: Json = field(default_factory=dict)
    caller: Caller | None = None
    worker: Callable[[BoundPod | None], Worker | None] = processes.this_worker
    """Names the processes that must end before nothing more can be sent."""

    def by(self, user: str) -> PolicyInput:
        return PolicyInput(self.action, self.key, self.arguments, self.named, user, self.context)


@dataclass(frozen=True)
class Replay:
    """It has already happened."""

    subject: Subject
    effect: Effect


@dataclass(frozen=True)
class Refusal:
    """It may not run now, and has no result."""

    error: EffectError
    effect: Effect | None = None
    """The record that stands in its way, if one was read."""
