"""A namespace's policies, kept for a few seconds so that most calls read none."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

from kubeffect.api.policy import EffectPolicy, EffectPolicySpec
from kubeffect.concurrency import ticks
from kubeffect.core.policy import evaluation
from kubeffect.core.policy.evaluation import Denial, Grant, PolicyInput
from kubeffect.store.deadline import Deadline

MAX_AGE = 4.0


class _Snapshot:
    """One read. Which of its policies governs an action is worked out once."""

    def __init__(self, read_at: float, policies: list[EffectPolicy]) -> None:
        self.read_at = read_at
        self.governing = lru_cache(maxsize=256)(partial(evaluation.governing, policies))


class PolicyCache:
    def __init__(self, read: Callable[[Deadline], list[EffectPolicy]]) -> None:
        self.is_enabled = True
        self._read = read
        self._snapshot = _Snapshot(-math.inf, [])
        self._refresh_at = -math.inf

    def decide(self, call: PolicyInput, deadline: Deadline) -> Grant | Denial:
        """A denial is never from the cache, so a policy that was just applied counts at once."""
        snapshot = self._snapshot
        if self.is_enabled and ticks() < min(self._refresh_at, snapshot.read_at + MAX_AGE):
            decision = evaluation.decide(snapshot.governing(call.action), call)
            if isinstance(decision, Grant) and decision.would_refuse is None:
                return decision
        return self.decide_afresh(call, deadline)

    def decide_afresh(self, call: PolicyInput, deadline: Deadline) -> Grant | Denial:
        policy = evaluation.governing(self.refresh(deadline), call.action)
        return evaluation.decide(policy, call)

    def refresh(self, deadline: Deadline) -> list[EffectPolicy]:
        now = ticks()
        # One caller refreshes a little early, while the others go on with what is cached.
        self._refresh_at = now + MAX_AGE - 0.5
        policies = self._read(deadline)
        if now >= self._snapshot.read_at:  # Or a slow reply could bring back `mode: Observe`.
            self._snapshot = _Snapshot(now, policies)
        return policies

    def governing(self, action: str) -> EffectPolicy | Denial:
        """Among the policies that were last read."""
        return self._snapshot.governing(action)

    def observing(self, action: str) -> EffectPolicySpec | None:
        """Its policy, if that observes. With the ledger away, the last mode read decides."""
        policy = self.governing(action)
        return policy.spec if isinstance(policy, EffectPolicy) and policy.spec.observes else None
