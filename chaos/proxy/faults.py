"""The faults of a proxy and its callers. Each meets a request that is under way."""

import asyncio
import random

from chaos.logs import LEASE_SECONDS, STORED, true_time
from chaos.proxy.fleet import listens
from chaos.scene import MORTAL, SURVIVOR, Fault, Scene, victim

_CLAIM_SECONDS = 0.5


async def _kill(scene: Scene, dice: random.Random) -> None:
    """Half of the time the provider drops the request, and a verifier must free the key."""
    async with victim(scene, dice, lambda: scene.proxies.running[MORTAL]) as proxy:
        async with scene.upstream.holding("proxy-killed", proxy, pays=dice.random() < 0.5):
            await scene.proxies.kill(proxy)
        await scene.proxies.replace(proxy)


async def _terminate(scene: Scene, dice: random.Random) -> None:
    """Never in an outage of the ledger, so that the checker can demand each of its reports."""
    async with (
        scene.restarting,
        victim(scene, dice, lambda: scene.proxies.running[MORTAL]) as proxy,
    ):
        async with scene.upstream.holding("proxy-terminated", proxy):
            proxy.terminate()
            while await listens(proxy):
                await asyncio.sleep(0.05)
            await asyncio.sleep(dice.uniform(0, 1))
        await proxy.process.wait()
        await scene.proxies.replace(proxy)


async def _freeze(scene: Scene, dice: random.Random) -> None:
    """With a reply that it has yet to read. The other proxy gets the retries."""
    async with victim(scene, dice, lambda: scene.proxies.running[SURVIVOR]) as proxy:
        async with scene.upstream.holding("proxy-frozen", proxy):
            proxy.freeze(true_time())
        await asyncio.sleep(dice.uniform(0.5, 2) * LEASE_SECONDS)
        proxy.thaw()


async def _freeze_before_sending(scene: Scene, dice: random.Random) -> None:
    """It wakes to a claim that was stored, and whose lease is long over."""
    async with victim(scene, dice, lambda: scene.proxies.running[SURVIVOR]) as proxy:
        is_stale = False
        while not is_stale:
            claim = await scene.upstream.freeze_at_next_claim(proxy)
            await asyncio.sleep(_CLAIM_SECONDS)
            if is_stale := claim.status in STORED:
                await asyncio.sleep(LEASE_SECONDS + 2)
            proxy.thaw()
            await asyncio.sleep(_CLAIM_SECONDS)


async def _kill_caller(scene: Scene, dice: random.Random) -> None:
    (proxy,) = scene.proxies.running[SURVIVOR]
    async with victim(scene, dice, lambda: scene.crew.callers) as caller:
        pid = caller.process.pid
        async with scene.upstream.holding("proxy-caller-killed", proxy, caller_pid=pid):
            await scene.crew.replace(caller)
            await caller.process.wait()
            await asyncio.sleep(dice.uniform(0, 1))


PROXY_FAULTS: dict[str, tuple[Fault, int]] = {
    "proxy-killed": (_kill, 3),
    "proxy-terminated": (_terminate, 2),
    "proxy-frozen": (_freeze, 2),
    "proxy-frozen-before-sending": (_freeze_before_sending, 1),
    "proxy-caller-killed": (_kill_caller, 3),
}
