"""What a memory ledger has in place of the operator. It answers within the write that asks."""

from datetime import datetime

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect, State
from kubeffect.api.observation import Observation, Observed
from kubeffect.api.policy import EffectPolicy
from kubeffect.api.verifier import EffectVerifier
from kubeffect.core.effects import kept, leases, resolutions
from kubeffect.core.policy.evaluation import Denial, governing
from kubeffect.core.verification import evidence
from kubeffect.core.verification.completeness import NO_COMPLETE, lacks_complete
from kubeffect.core.verification.evidence import new_check
from kubeffect.core.verification.judge import unknown
from kubeffect.services.errors import refused
from kubeffect.store.memory import MemoryStore
from kubeffect.store.protocol import Change, EffectQuery
from kubeffect.store.writes import update
from kubeffect.testing.manifests import BUILT_IN

OPERATOR = "operator"


class StandInOperator:
    def __init__(self, store: MemoryStore) -> None:
        self.observations: dict[str | None, Json] = {}
        """What every verifier sees under each key. `None` stands for all other keys."""
        self._store = store
        # The feed lasts as long as the store, so it is never left.
        self._feed = store.follow(EffectQuery(None), self._on_change, lambda: None)
        self._feed.__enter__()

    def verifier_of(self, effect: Effect) -> tuple[EffectPolicy, EffectVerifier]:
        """A test that has none has made a mistake, so this raises where the operator declines."""
        policy = self._policy_of(effect)
        if isinstance(policy, Denial):
            raise refused(effect, "NoVerifier", policy.message)
        name, source = policy.spec.verifier, self._store.policy_source
        if verifier := name and source.verifier(effect.metadata.namespace, name):
            return policy, verifier
        message = (
            f"The policy {policy.metadata.name} names no verifier that this ledger has. "
            f"Apply its verifier, or name {BUILT_IN!r} in verification.verifier."
        )
        raise refused(effect, "NoVerifier", message)

    def note_lapses(self) -> None:
        """No write tells of a lapse, and the memory ledger has no timer."""
        for effect in list(self._store.effects(EffectQuery(None, states=[State.EXECUTING]))):
            update(self._store, effect, leases.note_lapse)

    def _on_change(self, change: Change) -> None:
        if change.effect is not None:
            update(self._store, change.effect, self._answer)

    def _answer(self, effect: Effect, now: datetime) -> Effect | None:
        if settled := kept.settle(effect, now):
            return settled
        if effect.spec.resolution is not None:
            policy = self._policy_of(effect)
            store_result = isinstance(policy, EffectPolicy) and policy.spec.store_result
            return resolutions.answer(effect, now, store_result=store_result)
        if (request := evidence.open_request(effect)) is None:
            return None
        if obstacle := evidence.obstacle(effect, now):
            return evidence.decline(effect, request, *obstacle, now)
        return self._checked(effect, now)

    def _checked(self, effect: Effect, now: datetime) -> Effect:
        policy, verifier = self.verifier_of(effect)
        check = new_check(effect, policy, verifier, "in-memory", now)
        seen = self.observations.get(effect.spec.key) or self.observations.get(None)
        about = {"attempt_id": check.attempt_id, "finality_for": check.attempt_id}
        said = Observation.model_validate(about | (seen or {"observed": "unknown"}))
        if said.observed is Observed.ABSENT and lacks_complete(verifier.spec):
            said = said.replace(needs_finality_ref=True)
            said = said if said.finality_ref else unknown(check.attempt_id, NO_COMPLETE)
        store_result = policy.spec.store_result
        return evidence.record(effect, check, said, OPERATOR, now, store_result=store_result)

    def _policy_of(self, effect: Effect) -> EffectPolicy | Denial:
        policies = self._store.policy_source.policies(effect.metadata.namespace)
        return governing(policies, effect.spec.action)
