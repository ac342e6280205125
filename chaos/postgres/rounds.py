"""A round on the PostgreSQL store."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from chaos.builds import Build
from chaos.case import outline
from chaos.checker import Surroundings
from chaos.crew import Crew, Shift
from chaos.logs import Sighting, Unmirrored, true_time
from chaos.payments import is_relayed
from chaos.postgres.faults import ROW_FAULTS
from chaos.postgres.person import take_over_from_verifiers
from chaos.postgres.relay import DatabaseRelay
from chaos.postgres.scene import RowScene, patiently
from chaos.postgres.site import RowSite
from chaos.rounds import Play
from chaos.scene import Scene
from chaos.site import kill
from chaos.worker import DIRECT_URL, RELAYED_URL
from kubeffect.api.base import Json
from kubeffect.api.effect import RECONCILE_ANNOTATION, Effect
from kubeffect.store.target import DATABASE_VARIABLE

_LOOK_SECONDS = 2
_MIRRORING_SECONDS = 60
# Once there have been enough calls, the faults that are left get the machine.
_BETWEEN_EXTRA_CALLS_SECONDS = {"chaos.worker": 0.015, "chaos.proxy.caller": 0.06}


class RowPlay(Play):
    faults = ROW_FAULTS
    webhook_share = 0.001
    new_calls_for_a_worker = 32
    tick_seconds = 0.025

    async def _set_scene(self) -> Scene:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(64))
        seed, build, figures = self._plan.seed, self._plan.build, self._figures
        # For each shift, or the workers would take them all, and the proxies' faults meet none.
        self._next_extra_call_at: dict[Shift, float] = {}
        servers = self._stack.enter_context(ExitStack())
        self._rows = site = RowSite(self._cluster, build, servers)
        workers = DatabaseRelay(site.pooler.port, seed, figures, self._journal)
        others = DatabaseRelay(site.pooler.port, seed, figures, None)
        site.port_of_others = await self._listen(others.serve)
        urls = {
            RELAYED_URL: site.url("worker", await self._listen(workers.serve)),
            DIRECT_URL: site.url("worker", site.pooler.port),
        }
        parts = await self._set_up(site, urls, {DATABASE_VARIABLE: urls[RELAYED_URL]})
        workers.see_lease = parts.upstream.see_lease
        scene = RowScene(
            **vars(parts),
            rows=site,
            workers_database=workers,
            operator_database=others,
            directory=self._directory,
            seeds_after_a_loss=build is not Build.RESUMES_UNSEEDED,
        )
        self._duties = asyncio.gather(self._watch_mirrors(), take_over_from_verifiers(scene))
        self._stack.callback(self._duties.cancel)
        return scene

    def _takes_a_call(self, crew: Crew, shift: Shift) -> bool:
        if crew.issued >= self._plan.calls:
            if (now := time.monotonic()) < self._next_extra_call_at.get(shift, 0):
                return False
            self._next_extra_call_at[shift] = now + _BETWEEN_EXTRA_CALLS_SECONDS[shift.module]
        return self._goes_on(crew)

    def _surroundings(self) -> Surroundings:
        return Surroundings(self._journal.endings, self._journal.hitches, is_relayed)

    async def _watch_mirrors(self) -> None:
        seen: set[str] = set()
        while True:
            listed = await patiently(self._rows.mirrors)
            found = {
                f"{m['metadata']['uid']} {m['metadata']['resourceVersion']}": m for m in listed
            }
            for version in found.keys() - seen:
                self._journal.add(_sighting(found[version], is_last=False))
            seen = set(found)
            await asyncio.sleep(_LOOK_SECONDS)

    async def _finish_journal(self, scene: Scene) -> None:
        """The last look is taken with no operator, so that the rows stay as they are."""
        self._duties.cancel()
        with suppress(asyncio.CancelledError):
            await self._duties
        give_up_at = true_time() + _MIRRORING_SECONDS
        while true_time() < give_up_at and self._plan.build is not Build.PLAIN_RETRY:
            if await patiently(self._are_mirrors_current):
                kill(self._cluster.operator)
                if await patiently(self._are_mirrors_current):
                    break
                await asyncio.to_thread(self._rows.start_operator)
            await asyncio.sleep(0.5)
        mirrors = await patiently(self._rows.mirrors)
        for mirror in mirrors:
            self._journal.add(_sighting(mirror, is_last=True))
        for key in self._unmirrored(mirrors):
            self._journal.add(Unmirrored(key, true_time()))

    def _unmirrored(self, mirrors: list[Json]) -> set[str]:
        needed = {row.spec.key for row in self._rows.rows_for_a_person() if row.status.attention}
        return needed - {mirror["spec"]["key"] for mirror in mirrors}

    def _are_mirrors_current(self) -> bool:
        mirrors = self._rows.mirrors()
        rows = self._rows.rows_on(self._rows.primary, (m["metadata"]["name"] for m in mirrors))
        versions = {row["spec"]["key"]: row["metadata"]["resourceVersion"] for row in rows.values()}
        shown = (_sighting(mirror, is_last=True) for mirror in mirrors)
        return not self._unmirrored(mirrors) and all(
            each.version == versions.get(each.key) and not each.holds_message for each in shown
        )


def _sighting(body: Json, *, is_last: bool) -> Sighting:
    effect, now = Effect.model_validate(body), true_time()
    spec, shown = effect.spec, effect.status.mirror
    request = (effect.metadata.annotations or {}).get(RECONCILE_ANNOTATION)
    is_quiet = shown and not effect.status.attention
    return Sighting(
        *(spec.key, now, spec.mirror.row if spec.mirror else None),
        *(shown.version if shown else None, effect.status.state, outline(effect)),
        holds_message=bool(spec.resolution or (shown and shown.request != request)),
        is_last=is_last,
        overstay=now - shown.kept_until.timestamp() if shown and is_quiet else 0,
    )
