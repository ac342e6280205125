"""A namespace's policies and verifiers, each read once for as many Effects as need it."""

from functools import cache, partial

from kubeffect.api.policy import EffectPolicy
from kubeffect.concurrency import ticks
from kubeffect.core import schedules
from kubeffect.core.policy.evaluation import Denial, governing
from kubeffect.store.protocol import Store

# A watch that starts again does not say what was deleted meanwhile.
_KEPT_SECONDS = 2


class Configuration:
    def __init__(self, store: Store, namespace: str) -> None:
        self.read_at = ticks()
        self._policies = cache(partial(store.policy_source.policies, namespace))
        self.verifier = cache(partial(store.policy_source.verifier, namespace))
        self._plans: dict[str, schedules.Plan | None] = {}

    def policy(self, action: str) -> EffectPolicy | Denial:
        return governing(self._policies(), action)

    def plan(self, policy: EffectPolicy, verifier: str) -> schedules.Plan | None:
        name = policy.metadata.name
        if name not in self._plans:
            found = self.verifier(verifier)
            self._plans[name] = schedules.plan_of(policy, found) if found else None
        return self._plans[name]


class RecentConfigurations:
    """For a decision that is made again whenever the watch shows an edit."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._kept: dict[str, Configuration] = {}

    def of(self, namespace: str) -> Configuration:
        kept = self._kept.get(namespace)
        if kept is None or ticks() - kept.read_at > _KEPT_SECONDS:
            kept = self._kept[namespace] = Configuration(self._store, namespace)
        return kept

    def forget(self, namespace: str) -> None:
        self._kept.pop(namespace, None)
