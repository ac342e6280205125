"""The Effects and runs that the gateway reads. Those of other actions do not exist for it."""

import asyncio
import re
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

from kubeffect.api.effect import Effect
from kubeffect.api.run import RunOutcome
from kubeffect.concurrency import pauses
from kubeffect.core.effects.keys import effect_name
from kubeffect.engine import threads
from kubeffect.engine.context import LedgerContext
from kubeffect.mcp.config import GatewayConfig
from kubeffect.services import query, reconcile

T = TypeVar("T")

_NAME = re.compile("[-a-z0-9]{1,253}")


class Records:
    def __init__(self, context: LedgerContext, config: GatewayConfig) -> None:
        self.context = context
        self._config = config

    def now(self) -> datetime:
        return self.context.now()

    async def observes(self, action: str) -> bool:
        return await threads.in_thread(lambda: self.context.observes(action))

    async def get(self, name: str) -> Effect | None:
        effect = await self.get_of_any_action(name)
        return effect if effect and effect.spec.action in self._config.actions else None

    async def get_of_any_action(self, name: str) -> Effect | None:
        """Not for showing to the client."""
        return await self._offload(lambda: query.by_name(self.context, name))

    async def find(self, name_or_key: str) -> Effect | None:
        for name in _names(name_or_key):
            if effect := await self.get(name):
                return effect
        return None

    async def find_run(self, name_or_key: str) -> tuple[str, RunOutcome] | None:
        """Its name and present outcome. That speaks of every step, so all must be the config's."""

        def read() -> tuple[str, RunOutcome] | None:
            for name in _names(name_or_key):
                run = query.run_by_name(self.context, name)
                actions = {step.action for step in run.status.steps} if run else set()
                if run and actions and actions <= self._config.actions:
                    return name, query.outcome_of(self.context, run)
            return None

        return await self._offload(read)

    async def wait_while(self, effect: Effect, is_pending: Callable[[Effect], bool]) -> Effect:
        """The latest record, once it is no longer pending or `waitForVerifier` has passed."""
        waits = pauses(self._config.wait_for_verifier.total_seconds())
        while is_pending(effect) and (pause := next(waits, None)) is not None:
            await asyncio.sleep(pause)
            effect = await self.get(effect.metadata.name) or effect
        return effect

    async def ask_for_check(self, effect: Effect) -> Effect:
        return await self._offload(lambda: reconcile.ask_for_agent(self.context, effect))

    async def _offload(self, work: Callable[[], T]) -> T:
        def explained() -> T:
            with self.context.explained():
                return work()

        return await threads.in_thread(explained)


def _names(name_or_key: str) -> list[str]:
    as_name = [name_or_key] if _NAME.fullmatch(name_or_key) else []
    return [*as_name, effect_name(name_or_key)]
