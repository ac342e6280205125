"""A caller that has met a doubt asks its hook, and has the engine record the answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from kubeffect.api.effect import Effect
from kubeffect.api.observation import Binding, Observation
from kubeffect.api.policy import EffectPolicy
from kubeffect.client import hooks
from kubeffect.client.executor import Executor
from kubeffect.core.effects import history
from kubeffect.core.verification import evidence, hook_answers
from kubeffect.core.verification.finality import HookCheck, facts_digest, window_for_own_code
from kubeffect.engine import hook_checks, threads
from kubeffect.engine.context import LedgerContext


@dataclass(frozen=True)
class InProcessVerifier:
    """`settle` returns once the doubt is gone, so that the caller can claim again."""

    hook: hooks.Hook
    binding: Binding
    dump: hooks.Dump
    record: Callable[[Observation], None]

    @classmethod
    def about(cls, context: LedgerContext, executor: Executor, effect: Effect) -> Self | None:
        options, policy = executor.hook_options, context.policies.governing(effect.spec.action)
        if options is None or not isinstance(policy, EffectPolicy):
            return None
        if not hook_answers.may_ask(effect, now := context.now()):
            return None
        check = HookCheck(
            hook=hooks.name_of(options.hook),
            attempt=effect.spec.attempt.number,
            attempt_id=effect.spec.attempt.id,
            facts_digest=facts_digest(effect),
            quiet_since=history.quiet_since(effect),
            strength=options.strength,
            absence_is_final_after=window_for_own_code(effect, options.absence_is_final_after),
            min_strength=policy.spec.min_strength,
            started_at=now,
        )
        store_result = policy.spec.store_result
        return cls(
            hook=options.hook,
            binding=evidence.binding(effect).model_copy(deep=True),
            dump=executor.codec.dump if store_result else lambda _: None,
            record=partial(hook_checks.record, context, effect, check, store_result=store_result),
        )

    def settle(self) -> None:
        self.record(hooks.ask(self.hook, self.binding, self.dump))

    async def asettle(self) -> None:
        observation = await hooks.aask(self.hook, self.binding, self.dump)
        await threads.in_thread(partial(self.record, observation))
