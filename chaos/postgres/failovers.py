"""The promotion of a replica, and what a user does afterwards."""

import asyncio
import random
from contextlib import suppress

from chaos.logs import LEASE_SECONDS, Loss, Seeded, Stopped, true_time
from chaos.mishaps import Mishap
from chaos.postgres import person
from chaos.postgres.scene import RowScene, patiently
from chaos.provider import ABSENCE_IS_FINAL_AFTER
from chaos.scene import until
from chaos.webhooks import Fate
from kubeffect.api.base import Json
from kubeffect.errors import SetupError

# Some are shorter than the time between two heartbeats, so that none need be missing.
_LAG_SECONDS = (0.3, 3)
_LEAST_PAYMENTS_LOST = 10
_RESUMING_SECONDS = 120


async def promote_synchronous(scene: RowScene, _: random.Random) -> None:
    """The primary dies with commits that wait for the replica. Nobody resumes but the operator."""
    rows, crew = scene.rows, scene.crew
    async with scene.restarting:
        replica = await asyncio.to_thread(rows.add_replica)
        await asyncio.to_thread(rows.make_synchronous)
        await asyncio.to_thread(rows.cut_off, replica)
        while not (waiting := await asyncio.to_thread(rows.unacknowledged_commits)):
            await asyncio.sleep(0.05)
        await asyncio.to_thread(rows.retire, rows.primary)
        await asyncio.to_thread(rows.promote, replica)
        rows.switch_to(replica)
        scene.figures["commits_unacknowledged_at_a_failover"] += waiting
        give_up_at = true_time() + _RESUMING_SECONDS
        while cause := (await patiently(rows.status)).stop_cause:
            if true_time() > give_up_at:
                raise SetupError(f"Nothing was lost, and the namespace stays stopped: {cause}.")
            await asyncio.sleep(0.2)
        answered = crew.answered
        await until(lambda: crew.answered > answered)


async def promote_lagging(scene: RowScene, dice: random.Random) -> None:
    rows = scene.rows
    async with scene.restarting:
        replica = await asyncio.to_thread(rows.add_replica)
        # The recovery waits for every call to end, and a frozen one waits for a verifier.
        scene.spares_workers = True
        await until(lambda: not scene.troubled)
        horizon = await asyncio.to_thread(rows.cut_off, replica)
        await _lag(scene, dice)
        await asyncio.to_thread(rows.fence)
        fenced_at, old = true_time(), rows.primary
        await asyncio.to_thread(rows.promote, replica)
        had = await asyncio.to_thread(rows.written_since, horizon)
        kept = await asyncio.to_thread(rows.rows_on, replica, had)
        rows.switch_to(replica)
        await asyncio.to_thread(rows.retire, old)
        seeded = await _recover(scene, fenced_at, horizon)
        resumed_at = true_time()
        lost = [(row, kept.get(name)) for name, row in had.items() if row != kept.get(name)]
        for forgotten, left in lost:
            scene.journal.add(Loss(forgotten["spec"]["key"], forgotten, left, resumed_at))
        unsure = await _before_resuming(scene, {*seeded, *(row["spec"]["key"] for row, _ in lost)})
        await asyncio.to_thread(rows.resume, accept_loss=not scene.seeds_after_a_loss)
        scene.spares_workers = False
    await _settle_the_rest(scene, unsure, [row for row, _ in lost])


async def _lag(scene: RowScene, dice: random.Random) -> None:
    """With doubts in it, so that mirrors get ahead of rows, and some lost claims pay nothing."""
    books, webhooks = scene.provider.books, scene.provider.webhooks
    before, mishaps = len(books), (Mishap.REPLY_DROPPED, Mishap.ERROR_BEFORE)
    await asyncio.gather(*(webhooks.stage(Fate.LOST, mishap) for mishap in mishaps))
    await asyncio.sleep(dice.uniform(*_LAG_SECONDS))
    await until(lambda: len(books) > before + _LEAST_PAYMENTS_LOST)


async def _recover(scene: RowScene, fenced_at: float, horizon: str) -> list[str]:
    """Knowing only what `store status` and the provider say. Returns the keys that it seeded."""
    rows, crew = scene.rows, scene.crew
    refused = crew.refusals["DatabaseStopped"]
    with suppress(TimeoutError):  # The checker names what was claimed instead.
        await asyncio.wait_for(until(lambda: crew.refusals["DatabaseStopped"] > refused), 30)
    with suppress(SetupError):  # It takes what the mirrors know, and then asks for the seed.
        await asyncio.to_thread(rows.resume, accept_loss=False)
    # A call whose claim was lost may still send, and the export must show its payment.
    await asyncio.sleep(fenced_at + LEASE_SECONDS + 1 - true_time())
    await until(lambda: not any(member.running for member in crew.members))
    await until(lambda: not scene.upstream.open_requests)
    await asyncio.sleep(ABSENCE_IS_FINAL_AFTER)
    for row in (await asyncio.to_thread(rows.written_since, horizon)).values():
        scene.journal.add(Stopped(row["spec"]["key"], fenced_at, row))
    if (since := (await patiently(rows.status)).lost_since) is None:
        raise SetupError("A lagging replica was promoted, and the namespace is not stopped.")
    if not scene.seeds_after_a_loss:
        return []
    payments = dict(scene.provider.books.since(since.timestamp()))
    for key in payments:
        scene.journal.add(Seeded(key, true_time()))
    await asyncio.to_thread(rows.seed, payments.items(), scene.directory / "export.jsonl")
    return list(payments)


async def _before_resuming(scene: RowScene, keys: set[str]) -> dict[str, str]:
    """The attempt of each of these that is still open, and whose worker is known to be done."""
    return {
        effect.spec.key: effect.spec.attempt.id
        for effect in await patiently(scene.rows.rows_for_a_person)
        if effect.spec.key in keys
    }


async def _settle_the_rest(scene: RowScene, unsure: dict[str, str], lost: list[Json]) -> None:
    """The seed's and the mirrors' Conflicts, and attempts that will not report a second time."""
    earlier = {row["spec"]["key"]: row["spec"]["attempt"]["id"] for row in lost}
    for key in earlier:  # Or a forgotten payment would never be seen to run again.
        scene.crew.deliver_again(key)
    # The resume may have raised a Conflict on a seed, or brought back a doubt.
    for effect in await patiently(scene.rows.rows_for_a_person):
        key, attempt = effect.spec.key, effect.spec.attempt
        if key in earlier and (attempt.id == earlier[key] or effect.status.attention == "Conflict"):
            unsure[key] = attempt.id
    scene.figures["left_to_a_person_by_failovers"] += len(unsure)
    turns = asyncio.Semaphore(4)

    async def settle(key: str) -> None:
        async with turns:
            await person.settle(scene, key, [unsure[key]])
        scene.crew.deliver_again(key)

    await asyncio.gather(*map(settle, unsure))
