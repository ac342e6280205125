"""The faults, and the order that a seed gives them. Each returns only once it has happened."""

import asyncio
import math
import os
import random
import signal
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from pathlib import Path

from chaos.case import Case
from chaos.crew import Member
from chaos.logs import LEASE_SECONDS, true_time
from chaos.mishaps import Mishap
from chaos.provider import ABSENCE_IS_FINAL_AFTER, HeldRead, Listing
from chaos.proxy.faults import PROXY_FAULTS
from chaos.scene import ANY, MORTAL, SURVIVOR, Fault, Scene, until, victim
from chaos.site import Site
from chaos.webhooks import Fate
from kubeffect.api.effect import State
from kubeffect.store.errors import StoreError

_LONGEST_FREEZE_SECONDS = 90
_HELD_CALLS = 4
_FAULTS_FOR_A_SLOW_ONE = 500
_DOUBTS_AT_ONCE = 4
# A Job sits out the first. It ends at the second, and the operator must hold back the next.
_PAUSES_SECONDS = (4, 12)


def _victim(
    scene: Scene, dice: random.Random, among: slice = ANY
) -> AbstractAsyncContextManager[Member]:
    """One worker is always left alone, so that somebody retries."""

    def candidates() -> list[Member]:
        workers = scene.crew.workers
        may_take_one = sum(worker not in scene.troubled for worker in workers) > 1
        return [worker for worker in workers[among] if worker.has_spoken and may_take_one]

    return victim(scene, dice, candidates)


async def _kill_worker(scene: Scene, dice: random.Random) -> None:
    async with _victim(scene, dice, MORTAL) as member:
        await scene.crew.replace(member)


async def _freeze_worker(scene: Scene, dice: random.Random) -> None:
    async with _victim(scene, dice) as member:
        member.process.send_signal(signal.SIGSTOP)
        scene.crew.redeliver(member)
        await asyncio.sleep(dice.uniform(0, 2 * LEASE_SECONDS))
        member.process.send_signal(signal.SIGCONT)


async def _freeze_then_thaw(scene: Scene, dice: random.Random) -> None:
    async with _victim(scene, dice, SURVIVOR) as member:
        await _freeze_before_sending(scene, member)
        member.process.send_signal(signal.SIGCONT)


async def _freeze_then_kill(scene: Scene, dice: random.Random) -> None:
    async with _victim(scene, dice, MORTAL) as member:
        await _freeze_before_sending(scene, member)
        await scene.crew.replace(member)


async def _freeze_before_sending(scene: Scene, member: Member) -> None:
    """The worst moment, and until a verifier has looked after the lease and the window."""
    member.frozen_at = None
    member.order("freeze")
    status = Path(f"/proc/{member.process.pid}/status")
    await until(lambda: member.frozen_at and "(stopped)" in status.read_text())
    key = member.frozen_at
    assert key is not None
    overdue_at = true_time() + LEASE_SECONDS + ABSENCE_IS_FINAL_AFTER
    scene.crew.deliver_to_all(key)
    scene.crew.redeliver(member)
    with suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_FREEZE_SECONDS):
            # Only a control lets another worker finish it.
            while not scene.crew.has_finished(key):
                if await asyncio.to_thread(_stayed_blocked, scene.site, key, overdue_at):
                    return
                await asyncio.sleep(0.5)


def _stayed_blocked(site: Site, key: str, since: float) -> bool:
    """Whether a read that began after `since` found nothing, and did not free the key."""
    try:
        effect = site.effect(key)
    except StoreError:
        return False
    if effect is None or not (history := effect.status.history):
        return False
    found = history[-1].evidence
    is_overdue = found and found.observed == "absent" and found.read_at.timestamp() > since
    return bool(is_overdue) and effect.status.state is not State.FAILED


async def _skew_clock(scene: Scene, dice: random.Random) -> None:
    async with _victim(scene, dice) as member:
        before = member.skews
        member.order(f"skew {dice.choice((-1, 1)) * dice.choice((0.7, 5, 3600))}")
        await until(lambda: member.skews > before)


async def _at_provider(mishap: Mishap, scene: Scene, _: random.Random) -> None:
    """And once more for a proxy, which sends too few of the requests to meet each kind."""
    paths = [scene.provider.mishaps, *([scene.upstream.mishaps] if scene.proxies.running else [])]
    for met in [path.arm(mishap) for path in paths]:
        await met.wait()


async def _at_api_server(mishap: Mishap, scene: Scene, dice: random.Random) -> None:
    """A burst, so that it also meets the write that follows a failed one."""
    scene.operator_path.mishaps.arm(mishap)
    for met in [scene.workers_path.mishaps.arm(mishap) for _ in range(dice.randint(1, 6))]:
        await met.wait()


async def _list_oddly(kind: Listing, scene: Scene, _: random.Random) -> None:
    await scene.provider.list_oddly(kind)


async def _fail_a_read(scene: Scene, _: random.Random) -> None:
    scene.provider.reads_to_fail += 1
    await bring_a_verifier(scene, lambda: not scene.provider.reads_to_fail)


async def bring_a_verifier(scene: Scene, has_come: Callable[[], bool], doubts: int = 1) -> None:
    """Only a doubt brings one, and only if no webhook settles it."""
    while not has_come():
        await asyncio.gather(*(scene.provider.webhooks.stage(Fate.LOST) for _ in range(doubts)))
        with suppress(TimeoutError):
            await asyncio.wait_for(until(has_come), 20)


async def _throttle_reads(scene: Scene, dice: random.Random) -> None:
    provider = scene.provider
    async with scene.reading:
        provider.pause_to_ask_for = seconds = dice.choice(_PAUSES_SECONDS)
        await bring_a_verifier(scene, lambda: not provider.pause_to_ask_for, _DOUBTS_AT_ONCE)
        await asyncio.sleep(seconds)


async def _end_shared_job(scene: Scene, _: random.Random, *, by_deleting: bool) -> None:
    """In the middle of its reads."""
    provider, has_ended = scene.provider, False
    async with scene.reading:
        while not has_ended:
            # They come due together while a Job runs, or before the next one starts.
            await asyncio.gather(
                *(provider.webhooks.stage(Fate.LOST) for _ in range(_DOUBTS_AT_ONCE))
            )
            for _job in range(2):
                has_ended = has_ended or await _end_next_job(scene, by_deleting=by_deleting)


async def _end_next_job(scene: Scene, *, by_deleting: bool) -> bool:
    held = scene.provider.held_read = HeldRead()
    try:
        await asyncio.wait_for(held.arrived.wait(), 5)
        return await asyncio.to_thread(scene.site.end_shared_job, by_deleting=by_deleting)
    except (TimeoutError, StoreError, ProcessLookupError):
        return False
    finally:
        scene.provider.held_read = None
        held.released.set()


async def _send_webhook(fate: Fate, scene: Scene, _: random.Random) -> None:
    """Again, if it was to settle a doubt, and a verifier or another fault came between."""
    while True:
        request = await scene.provider.webhooks.stage(fate)
        if fate in (Fate.LOST, Fate.REORDERED):
            return
        await until(partial(scene.crew.has_finished, request.key))
        with suppress(StoreError):
            case = Case(effect=await asyncio.to_thread(scene.site.effect, request.key))
            is_in_time = fate is not Fate.EARLY or case.kept_webhook(request.attempt)
            if is_in_time and case.settling_webhook(request.attempt):
                return


async def _restart(name: str, scene: Scene, _: random.Random) -> None:
    daemon = next(daemon for daemon in scene.site.cluster.daemons if daemon.name == name)
    async with scene.restarting:
        # As a load balancer would. Under their retries, a busy machine never gets it ready.
        scene.workers_path.takes_new_clients = daemon is scene.site.cluster.operator
        await asyncio.to_thread(scene.site.restart, daemon)
        scene.workers_path.takes_new_clients = True


async def _pause_api_server(scene: Scene, dice: random.Random) -> None:
    await outlast_the_lease(scene, dice, lambda: scene.site.cluster.control_plane.api_server.pid)


async def outlast_the_lease(
    scene: Scene, dice: random.Random, ledgers_pid: Callable[[], int | None]
) -> None:
    """Healthy calls lose their leases. Half pay during the outage, and half long after it."""
    crew = scene.crew
    async with scene.restarting:
        async with _victim(scene, dice) as member:
            member.held = []
            for _ in range(_HELD_CALLS):
                member.order("hold")
            await until(lambda: len(member.held) == _HELD_CALLS)
        held, pid = member.held, ledgers_pid()
        assert pid is not None
        os.kill(pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(dice.uniform(1.5, 2.5) * LEASE_SECONDS)
            for key in held:
                crew.deliver_to_all(key)
            for each in crew.members:
                crew.redeliver(each)
            for key in held[::2]:
                member.order(f"release {key}")
            await asyncio.sleep(0.5)
        finally:
            os.kill(pid, signal.SIGCONT)
    await asyncio.sleep(ABSENCE_IS_FINAL_AFTER + 2 * LEASE_SECONDS)
    for key in held[1::2]:
        member.order(f"release {key}")


async def _compact_watch(scene: Scene, _: random.Random) -> None:
    async with scene.restarting:
        while not await asyncio.to_thread(scene.site.compact_etcd):
            await asyncio.sleep(0.5)
        await scene.operator_path.expire_watches()


# Each with its share of the draws. Those with none are slow, and come once in 500 faults.
FAULTS: dict[str, tuple[Fault, int]] = {
    "worker-killed": (_kill_worker, 4),
    "worker-frozen": (_freeze_worker, 3),
    "worker-frozen-then-sends": (_freeze_then_thaw, 0),
    "worker-frozen-then-killed": (_freeze_then_kill, 0),
    "worker-clock-skewed": (_skew_clock, 3),
    **PROXY_FAULTS,
    **{f"provider-{mishap}": (partial(_at_provider, mishap), 4) for mishap in Mishap},
    "provider-read-failed": (_fail_a_read, 1),
    **{f"provider-{kind}": (partial(_list_oddly, kind), 1) for kind in Listing},
    "provider-read-throttled": (_throttle_reads, 1),
    **{f"webhook-{fate}": (partial(_send_webhook, fate), 2) for fate in Fate},
    "verifier-killed": (partial(_end_shared_job, by_deleting=False), 1),
    "verifier-job-deleted": (partial(_end_shared_job, by_deleting=True), 1),
    **{f"api-{mishap}": (partial(_at_api_server, mishap), 5) for mishap in Mishap},
    "api-server-outage": (_pause_api_server, 0),
    "api-server-restarted": (partial(_restart, "kube-apiserver"), 0),
    "etcd-restarted": (partial(_restart, "etcd"), 0),
    "operator-restarted": (partial(_restart, "operator"), 1),
    "watch-compacted": (_compact_watch, 2),
}


def schedule(
    seed: str, calls: int, faults: int, shares: Mapping[str, int]
) -> list[tuple[int, str]]:
    """Each fault, after the call that sets it off. Every kind comes once before any comes twice."""
    dice, kinds = random.Random(seed), list(shares)
    drawn = dice.sample(kinds, min(faults, len(kinds)))
    slow = [kind for kind in kinds if not shares[kind]]
    drawn += slow * max(math.ceil(faults / _FAULTS_FOR_A_SLOW_ONE) - 1, 0)
    weights = list(shares.values()) if any(shares.values()) else None
    drawn += dice.choices(kinds, weights, k=faults - len(drawn))
    return sorted((dice.randint(1, calls), kind) for kind in drawn)
