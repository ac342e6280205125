"""The faults of a round on PostgreSQL, with those of `chaos/faults.py` that apply."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from functools import partial

from chaos.faults import FAULTS, bring_a_verifier, outlast_the_lease
from chaos.mishaps import Mishap
from chaos.payments import key_of
from chaos.postgres import failovers, person, relay
from chaos.postgres.scene import RowScene, patiently
from chaos.scene import until
from chaos.webhooks import Fate

RowFault = Callable[[RowScene, random.Random], Awaitable[None]]

_CALLS_WITHOUT_A_CLUSTER = 100


async def _at_database(mishap: Mishap, scene: RowScene, dice: random.Random) -> None:
    """A burst, so that it also meets the write that follows a failed one."""
    if dice.random() < 0.25:
        scene.operator_database.mishaps.arm(mishap)
    for met in [scene.workers_database.mishaps.arm(mishap) for _ in range(dice.randint(1, 3))]:
        await met.wait()


async def _drop_reply(scene: RowScene, dice: random.Random) -> None:
    """Again, if it only met writes that were refused."""
    before = scene.figures["replies_to_commits_dropped"]
    while scene.figures["replies_to_commits_dropped"] == before:
        await _at_database(Mishap.REPLY_DROPPED, scene, dice)
        await asyncio.sleep(0.5)


async def _at_api_server(mishap: Mishap, scene: RowScene, _: random.Random) -> None:
    """It meets a write of a mirror, and only a doubt brings one."""
    met = scene.operator_path.mishaps.arm(mishap)
    await asyncio.sleep(3)
    await bring_a_verifier(scene, met.is_set)


async def _pause_database(scene: RowScene, dice: random.Random) -> None:
    await outlast_the_lease(scene, dice, lambda: scene.rows.pooler.pid)


async def _crash_database(scene: RowScene, _: random.Random) -> None:
    async with scene.restarting:
        clients = await asyncio.to_thread(scene.rows.crash_database)
        scene.figures["connections_lost_in_crashes"] += clients
        await _calls_go_on(scene)


async def _restart_pgbouncer(scene: RowScene, _: random.Random) -> None:
    async with scene.restarting:
        scene.figures["connections_lost_with_pgbouncer"] += scene.workers_database.connections
        await asyncio.to_thread(scene.rows.pooler.kill)
        await asyncio.to_thread(scene.rows.pooler.start)
        await _calls_go_on(scene)


async def _calls_go_on(scene: RowScene, count: int = 10) -> None:
    before = len(scene.provider.books)
    await until(lambda: len(scene.provider.books) >= before + count)


async def _lose_cluster(scene: RowScene, dice: random.Random) -> None:
    rows, books = scene.rows, scene.provider.books
    async with person.a_doubt(scene, dice) as doubt:
        async with scene.restarting, scene.reading:
            scene.figures["mirrors_lost_with_the_cluster"] += len(await patiently(rows.mirrors))
            scene.workers_path.takes_new_clients = False
            await asyncio.to_thread(rows.wipe_cluster)
            before = len(books)
            await _calls_go_on(scene, _CALLS_WITHOUT_A_CLUSTER)
            await asyncio.to_thread(rows.rebuild_cluster)
            scene.figures["calls_without_a_cluster"] += len(books) - before
            scene.provider.webhooks.connect(rows.webhook_ledger())
            scene.workers_path.takes_new_clients = True
        await person.is_mirrored(scene, doubt)


async def _delete_mirrors(scene: RowScene, dice: random.Random) -> None:
    async with person.a_doubt(scene, dice) as doubt:
        deleted = await patiently(partial(scene.rows.delete_mirrors, doubt.key))
        scene.figures["mirrors_deleted"] += deleted
        await person.is_mirrored(scene, doubt)


async def _resolve(scene: RowScene, dice: random.Random) -> None:
    async with person.a_doubt(scene, dice):
        await asyncio.sleep(dice.uniform(0, 2))  # So that some meet a check.


async def _reconcile(scene: RowScene, dice: random.Random) -> None:
    """A settled key, for which a mirror must first be made."""
    while not scene.crew.has_finished(key := key_of(dice.randint(1, scene.crew.issued))):
        await asyncio.sleep(0.1)
    await person.reconcile(scene, key)


def _kept(share: int, *kinds: str) -> dict[str, tuple[RowFault, int]]:
    return {kind: (FAULTS[kind][0], share) for kind in kinds}


# The shares add up to about 400. What stops every call, or starts a program, has a small one.
ROW_FAULTS: dict[str, tuple[RowFault, int]] = {
    **_kept(0, "worker-frozen-then-sends", "worker-frozen-then-killed"),
    **_kept(8, "worker-killed", "worker-frozen"),
    **_kept(4, "proxy-killed", "proxy-frozen", "proxy-caller-killed"),
    **_kept(2, "proxy-terminated", "proxy-frozen-before-sending"),
    **_kept(16, "worker-clock-skewed"),
    **_kept(14, *(f"provider-{mishap}" for mishap in Mishap)),
    **_kept(2, "provider-read-failed", "provider-pages", "provider-answers-in-part"),
    **_kept(6, *(f"webhook-{fate}" for fate in Fate)),
    **_kept(1, "provider-read-throttled", "verifier-killed", "verifier-job-deleted"),
    **{f"api-{mishap}": (partial(_at_api_server, mishap), 5) for mishap in Mishap},
    **_kept(0, "api-server-restarted", "etcd-restarted"),
    **_kept(2, "operator-restarted", "watch-compacted"),
    **{f"database-{mishap}": (partial(_at_database, mishap), 30) for mishap in relay.MISHAPS},
    "database-reply-dropped": (_drop_reply, 70),
    "database-outage": (_pause_database, 0),
    "database-crashed": (_crash_database, 2),
    "pgbouncer-restarted": (_restart_pgbouncer, 4),
    "synchronous-replica-promoted": (failovers.promote_synchronous, 0),
    "lagging-replica-promoted": (failovers.promote_lagging, 0),
    "cluster-lost": (_lose_cluster, 0),
    "mirrors-deleted": (_delete_mirrors, 5),
    "person-resolves": (_resolve, 12),
    "person-reconciles": (_reconcile, 4),
}
