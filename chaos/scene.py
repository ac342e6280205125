"""What a fault can reach, and how it picks a process."""

import asyncio
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from chaos.crew import Crew, Member
from chaos.journal import Journal
from chaos.provider import Provider
from chaos.proxy.fleet import Fleet, Proxy
from chaos.proxy.upstream import Upstream
from chaos.relay import Relay
from chaos.site import Site

# One worker and one proxy are never killed, so that the checker can demand each of their reports.
ANY, SURVIVOR, MORTAL = slice(None), slice(1), slice(1, None)

P = TypeVar("P", Member, Proxy)


@dataclass
class Scene:
    site: Site
    journal: Journal
    crew: Crew
    provider: Provider
    proxies: Fleet
    upstream: Upstream
    workers_path: Relay
    operator_path: Relay
    figures: Counter[str]
    """What faults have counted of their own effects."""
    restarting: asyncio.Lock = field(default_factory=asyncio.Lock)
    # A Job that is killed takes along what the provider has asked of it.
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)
    troubled: set[Member | Proxy] = field(default_factory=set)
    spares_workers: bool = False
    """And proxies, and their callers."""


Fault = Callable[[Scene, random.Random], Awaitable[None]]


async def until(condition: Callable[[], object]) -> None:
    while not condition():
        await asyncio.sleep(0.02)


@asynccontextmanager
async def victim(
    scene: Scene, dice: random.Random, among: Callable[[], Sequence[P]]
) -> AsyncIterator[P]:
    """No other fault gets it meanwhile."""

    def candidates() -> list[P]:
        return [each for each in among() if each not in scene.troubled and not scene.spares_workers]

    await until(candidates)
    scene.troubled.add(chosen := dice.choice(candidates()))
    try:
        yield chosen
    finally:
        scene.troubled.discard(chosen)
