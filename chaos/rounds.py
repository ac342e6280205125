"""One round: calls under faults, then calm until all has come to rest, then the checker."""

import asyncio
import json
import random
import shutil
import sys
import time
import traceback
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from chaos.audit import Audit
from chaos.builds import Build
from chaos.checker import Surroundings, Violation
from chaos.crew import Crew, Shift
from chaos.faults import FAULTS, schedule
from chaos.journal import Journal
from chaos.provider import Provider
from chaos.proxy.fleet import Fleet
from chaos.proxy.upstream import Upstream
from chaos.relay import Relay
from chaos.scene import Scene, until
from chaos.site import Site, kill
from chaos.summary import Summary
from chaos.webhooks import Webhooks
from kubeffect.api.effect import Attention
from kubeffect.local.cluster import LocalCluster
from kubeffect.local.daemon import LOOPBACK
from kubeffect.store.errors import StoreError

_PATIENCE_SECONDS = 240
_PROGRESS_SECONDS = 20
_WORKERS, _CALLERS = 3, 2

_Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@dataclass(frozen=True)
class Round:
    seed: str
    calls: int
    faults: int
    build: Build = Build.KUBEFFECT
    kinds: Sequence[str] = ()
    """By default, all that the store has and the build can meet."""


class Play:
    """On the cluster store."""

    faults: ClassVar[Mapping[str, tuple[Callable[[Any, random.Random], Awaitable[None]], int]]] = (
        FAULTS
    )
    webhook_share = 0.03
    new_calls_for_a_worker = 3
    tick_seconds = 0.005

    def __init__(self, plan: Round, cluster: LocalCluster, directory: Path) -> None:
        self._plan, self._cluster, self._directory = plan, cluster, directory
        self._journal = Journal(directory / "journal")
        self._happened: Counter[str] = Counter()
        self._figures: Counter[str] = Counter()
        self._under_way: dict[asyncio.Task[None], str] = {}
        self._has_stalled = False
        self._serving: set[asyncio.Future[None]] = set()
        self._stack = AsyncExitStack()

    def run(self) -> Summary:
        """Leaves the logs in its directory, and all that the checker read if anything was amiss."""
        try:
            return asyncio.run(self._run())
        finally:
            self._journal.flush()
            kill(self._cluster.operator)
            self._keep_operator_logs()

    async def _run(self) -> Summary:
        async with self._stack:
            scene = await self._set_scene()
            self._stack.callback(scene.crew.kill)
            await scene.crew.start()
            stalls = await self._make_trouble(scene)
            patience = _PATIENCE_SECONDS / (8 if stalls else 1)
            with suppress(TimeoutError):  # The checker names whatever is stuck.
                await asyncio.wait_for(self._come_to_rest(scene), patience)
            with suppress(TimeoutError):
                await asyncio.wait_for(scene.crew.dismiss(), _PATIENCE_SECONDS)
            stalls += await self._dismiss_proxies(scene.proxies)
            await self._finish_journal(scene)
            shared = await asyncio.to_thread(scene.site.shared_jobs)
            kill(self._cluster.operator)
            summary = await asyncio.to_thread(self._check, scene)
        scene.figures.update(
            shared_jobs=len(shared),
            checks_in_shared_jobs=sum(shared.values()),
            shared_jobs_killed=self._happened["verifier-killed"],
            shared_jobs_deleted=self._happened["verifier-job-deleted"],
        )
        summary += Summary(scene.figures, self._happened, stalls, rounds=1)
        if not summary.violations:
            shutil.rmtree(self._journal.directory)
        return summary

    async def _listen(self, serve: _Serve) -> int:
        # Given `serve` itself, Python 3.11 logs each connection that is open at the end.
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._serving.add(task := asyncio.ensure_future(serve(reader, writer)))
            task.add_done_callback(self._serving.discard)

        server = await asyncio.start_server(accept, LOOPBACK, 0)
        self._stack.callback(server.close)
        return int(server.sockets[0].getsockname()[1])

    async def _set_scene(self) -> Scene:
        return await self._set_up(Site(self._cluster, self._plan.build), {}, {})

    async def _set_up(
        self, site: Site, for_workers: Mapping[str, str], for_proxies: Mapping[str, str]
    ) -> Scene:
        """The mappings are added to their environments."""
        seed, build, journal = self._plan.seed, self._plan.build, self._journal
        # A webhook could catch a control's mistake before it pays twice.
        webhooks = Webhooks(seed, journal, self.webhook_share if build is Build.KUBEFFECT else 0)
        self._stack.callback(webhooks.threads.shutdown, wait=False, cancel_futures=True)
        provider = Provider(seed, journal, webhooks)
        api_port = site.cluster.control_plane.api_server.port()
        paths = Relay(api_port, site.tls, seed), Relay(api_port, site.tls, seed)
        ports = [await self._listen(party.serve) for party in (provider, *paths)]
        await asyncio.to_thread(site.prepare, *ports)
        webhooks.connect(site.webhook_ledger())
        if build is not Build.PLAIN_RETRY:
            await asyncio.to_thread(site.start_operator)
        proxies = Fleet(build, site.worker_kubeconfig, for_proxies, journal, self._directory)
        self._stack.callback(proxies.close)
        upstream = Upstream(provider, proxies, journal)
        self._stack.callback(asyncio.create_task(upstream.stalls.watch_loop()).cancel)
        paths[0].see_lease = upstream.see_lease
        await proxies.start(await self._listen(upstream.serve))
        workers = Shift(
            module="chaos.worker",
            size=_WORKERS if build.has_workers else 0,
            arguments=(build, str(site.worker_kubeconfig), str(ports[0])),
            environment=for_workers,
            new_calls_at_once=self.new_calls_for_a_worker,
            tick_seconds=self.tick_seconds,
        )
        callers = Shift(
            module="chaos.proxy.caller",
            size=_CALLERS if build.has_proxies else 0,
            arguments=(LOOPBACK, *map(str, proxies.ports)),
            environment={},
            new_calls_at_once=1,
            tick_seconds=self.tick_seconds,
        )
        errors = self._directory / "workers.log"
        crew: Crew = Crew(
            workers, callers, journal, errors, seed, lambda shift: self._takes_a_call(crew, shift)
        )
        return Scene(site, journal, crew, provider, proxies, upstream, *paths, self._figures)

    def _goes_on(self, crew: Crew) -> bool:
        """Calls go on until the last fault, since a fault with no traffic proves nothing."""
        is_done = crew.issued >= self._plan.calls and self._happened.total() >= self._plan.faults
        return not (is_done or self._has_stalled)

    def _takes_a_call(self, crew: Crew, shift: Shift) -> bool:
        return self._goes_on(crew)

    async def _make_trouble(self, scene: Scene) -> list[Violation]:
        plan, crew = self._plan, scene.crew
        kinds = plan.kinds or filter(plan.build.can_meet, self.faults)
        shares = {kind: self.faults[kind][1] for kind in kinds}
        due = schedule(plan.seed, plan.calls, plan.faults, shares)
        progress, progress_at = (0, 0), time.monotonic()
        reporting = asyncio.create_task(self._report_progress(crew))
        self._stack.callback(reporting.cancel)
        while self._goes_on(crew):
            while due and due[0][0] <= crew.issued:
                kind, dice = due.pop(0)[1], random.Random(f"{plan.seed}/{len(due)}")
                self._under_way[asyncio.ensure_future(self.faults[kind][0](scene, dice))] = kind
            for task in list(filter(asyncio.Task.done, self._under_way)):
                kind = self._under_way.pop(task)
                if error := task.exception():
                    return await self._stall(scene, f"The fault {kind} failed: {error!r}", error)
                self._happened[kind] += 1
            if scene.proxies.crashes:
                return await self._stall(scene, "A proxy has crashed")
            if progress != (now := (min(crew.issued, plan.calls), self._happened.total())):
                progress, progress_at = now, time.monotonic()
            elif time.monotonic() - progress_at > _PATIENCE_SECONDS:
                return await self._stall(scene, f"Nothing has happened for {_PATIENCE_SECONDS}s")
            await asyncio.sleep(0.05)
        return []

    async def _report_progress(self, crew: Crew) -> None:
        began, before = time.monotonic(), 0
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            rate, before = (crew.issued - before) / _PROGRESS_SECONDS, crew.issued
            oldest = "".join(f", first {kind}" for kind in list(self._under_way.values())[:1])
            print(
                f"{time.monotonic() - began:5.0f}s: {crew.issued:,} calls, {rate:.0f} a second, "
                f"{sum(len(member.owed) for member in crew.members)} unanswered; "
                f"{self._happened.total():,} faults, and {len(self._under_way)} under way{oldest}",
                file=sys.stderr,
            )

    async def _stall(
        self, scene: Scene, why: str, error: BaseException | None = None
    ) -> list[Violation]:
        """Writes down where everything stands, and ends the faults. The checker still runs."""
        self._has_stalled = True
        owed = [sorted(member.owed)[:50] for member in scene.crew.members]
        lines = [why, *(traceback.format_exception(error) if error else ())]
        lines += [f"Unanswered: {owed}", f"Refusals: {scene.crew.refusals}", f"{scene.figures}"]
        lines += (f"{kind} waits at {_waits_at(task)}" for task, kind in self._under_way.items())
        try:
            effects = await asyncio.to_thread(scene.site.open_effects)
            lines += (json.dumps(effect.to_dict()) for effect in effects)
        except StoreError as unread:
            lines.append(f"The open Effects cannot be read: {unread}")
        (file := self._directory / "stall.txt").write_text("\n".join(lines))
        print(f"{why}. See {file}", file=sys.stderr)
        for task in self._under_way:
            task.cancel()
        return [Violation("stalled", f"call {scene.crew.issued}", f"{why}. See {file}")]

    async def _come_to_rest(self, scene: Scene) -> None:
        crew, upstream, webhooks = scene.crew, scene.upstream, scene.provider.webhooks
        await until(lambda: crew.is_idle and webhooks.is_idle and not upstream.open_requests)
        # A worker that was killed may have had its answer, and left its report unwritten.
        while any(
            effect.status.attention is not Attention.CONFLICT
            for effect in await asyncio.to_thread(scene.site.open_effects)
        ):
            await asyncio.sleep(0.5)

    async def _dismiss_proxies(self, proxies: Fleet) -> list[Violation]:
        try:
            await asyncio.wait_for(proxies.dismiss(), _PATIENCE_SECONDS)
        except TimeoutError:
            return [Violation("stalled", "-", "A proxy has not stopped after SIGTERM.")]
        return [Violation("proxy_crashed", "-", crash) for crash in proxies.crashes]

    async def _finish_journal(self, scene: Scene) -> None:
        for request in scene.workers_path.lease_requests:
            self._journal.add(request)

    def _surroundings(self) -> Surroundings:
        return Surroundings(self._journal.endings, self._journal.hitches)

    def _check(self, scene: Scene) -> Summary:
        began, (ledger, count) = time.monotonic(), scene.site.ledger()
        audit = Audit(ledger, self._surroundings(), self._directory / "cases")
        summary = audit.of_all(self._journal.files())
        summary.figures["seconds_of_checking"] = round(time.monotonic() - began)
        if strays := count - summary.figures["records"]:
            summary.violations.append(Violation("stray_records", "-", f"{strays} are of no call"))
        return summary

    def _keep_operator_logs(self) -> None:
        for log in self._cluster.operator.log.parent.glob("operator*"):
            shutil.copy(log, self._directory)


def _waits_at(task: asyncio.Task[None]) -> str:
    places = []
    waiting: object = task.get_coro()
    while frame := getattr(waiting, "cr_frame", None):
        places.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
        waiting = getattr(waiting, "cr_await", None)
    return " > ".join(places)
