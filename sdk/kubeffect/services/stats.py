"""Count Effects by action, with the calls that `mode: Observe` let run and Enforce would not."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from kubeffect.api.effect import Effect, State
from kubeffect.api.policy import Mode
from kubeffect.core.effects import adoption, attention
from kubeffect.core.effects.transitions import known_state
from kubeffect.core.policy.evaluation import Denial, governing
from kubeffect.engine.context import LedgerContext
from kubeffect.services import query


@dataclass
class Counts:
    states: Counter[State] = field(default_factory=Counter)
    given_up: int = 0
    """How many of the doubts ask for no attention."""
    seeded: int = 0
    """How many of the committed Effects record work that was done before kubeffect."""
    would_replay: int = 0
    would_refuse: Counter[str] = field(default_factory=Counter)
    """By reason. This and `would_replay` count calls, and the others count Effects."""

    def add(self, effect: Effect, now: datetime) -> None:
        self.states[known_state(effect, now)] += 1
        self.given_up += attention.is_given_up(effect, now)
        self.seeded += adoption.is_seeded(effect)
        self.would_replay += adoption.would_replay(effect)
        self.would_refuse += adoption.would_refuse(effect)


@dataclass(frozen=True)
class ActionStats:
    namespace: str
    action: str
    mode: Mode | None
    """That of the policy that governs the action now, if one does."""
    counts: Counts


def by_action(ledger: LedgerContext, chosen: query.EffectFilter) -> list[ActionStats]:
    """It holds one page of Effects at a time."""
    counts: defaultdict[tuple[str, str], Counts] = defaultdict(Counts)
    for effect in query.matching(ledger, chosen):
        counts[effect.metadata.namespace, effect.spec.action].add(effect, ledger.now())
    if not (counts or chosen.everywhere):
        query.require_namespace(ledger)
    policies = cache(ledger.store.policy_source.policies)

    def mode(namespace: str, action: str) -> Mode | None:
        policy = governing(policies(namespace), action)
        return None if isinstance(policy, Denial) else policy.spec.mode or Mode.ENFORCE

    return [ActionStats(*place, mode(*place), counts[place]) for place in sorted(counts)]
