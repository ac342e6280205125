"""One round: calls under faults, then calm until all has come to rest, then the checker."""

import asyncio
import json
import random
import shutil
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from chaos import checker
from chaos.builds import Build
from chaos.crew import Crew
from chaos.faults import FAULTS, Scene, schedule, until
from chaos.provider import Provider
from chaos.relay import Relay
from chaos.site import Site, kill
from chaos.summary import Summary
from chaos.webhooks import Webhooks
from kubeffect.api.effect import Attention, Effect, State
from kubeffect.errors import SetupError
from kubeffect.local.cluster import LocalCluster
from kubeffect.local.daemon import LOOPBACK

_PATIENCE_SECONDS = 240

_Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


@dataclass(frozen=True)
class Round:
    seed: str
    calls: int
    faults: int
    build: Build = Build.KUBEFFECT
    kinds: Sequence[str] = tuple(FAULTS)


def play(plan: Round, cluster: LocalCluster, directory: Path) -> Summary:
    """Leaves in `directory` the logs, and all that the checker read if anything was amiss."""
    try:
        return asyncio.run(_Play(plan, Site(cluster, plan.build), directory).run())
    finally:
        kill(cluster.operator)
        for log in cluster.operator.log.parent.glob("operator*"):
            shutil.copy(log, directory)


class _Play:
    def __init__(self, plan: Round, site: Site, directory: Path) -> None:
        self._plan = plan
        self._site = site
        self._directory = directory
        self._happened: Counter[str] = Counter()
        self._serving: set[asyncio.Future[None]] = set()

    async def run(self) -> Summary:
        async with AsyncExitStack() as stack:
            scene = await self._set_scene(stack)
            stack.callback(scene.crew.kill)
            await scene.crew.start()
            await self._make_trouble(scene)
            with suppress(TimeoutError):  # The checker names whatever is stuck.
                await asyncio.wait_for(self._come_to_rest(scene), _PATIENCE_SECONDS)
            await scene.crew.dismiss()
            ledger = await asyncio.to_thread(self._site.effects)
            shared = await asyncio.to_thread(self._site.shared_jobs)
        provider, leases = scene.provider, scene.workers_path.lease_requests
        figures, violations = checker.check(
            *(provider.acts, scene.crew.lines, ledger, leases),
            *(provider.webhooks.deliveries, provider.reads),
        )
        figures.update(
            shared_jobs=len(shared),
            checks_in_shared_jobs=sum(shared.values()),
            shared_jobs_killed=self._happened["verifier-killed"],
            shared_jobs_deleted=self._happened["verifier-job-deleted"],
        )
        if violations or figures["doubts"] > figures["doubts_settled_by_evidence"]:
            self._keep_evidence(scene, ledger)
        return Summary(figures, self._happened, violations, rounds=1)

    async def _set_scene(self, stack: AsyncExitStack) -> Scene:
        async def listen(serve: _Serve) -> int:
            # Given `serve` itself, Python 3.11 logs each connection that is open at the end.
            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                self._serving.add(task := asyncio.ensure_future(serve(reader, writer)))
                task.add_done_callback(self._serving.discard)

            server = await asyncio.start_server(accept, LOOPBACK, 0)
            stack.callback(server.close)
            return int(server.sockets[0].getsockname()[1])

        site, seed = self._site, self._plan.seed
        # A webhook could catch a control's mistake before it pays twice.
        webhooks = Webhooks(seed, are_routine=self._plan.build is Build.KUBEFFECT)
        stack.callback(webhooks.threads.shutdown, wait=False, cancel_futures=True)
        api_port, provider = site.cluster.control_plane.api_server.port(), Provider(seed, webhooks)
        paths = Relay(api_port, site.tls, seed), Relay(api_port, site.tls, seed)
        ports = [await listen(party.serve) for party in (provider, *paths)]
        await asyncio.to_thread(site.prepare, *ports)
        webhooks.connect(site.webhook_kubeconfig)
        if self._plan.build is not Build.PLAIN_RETRY:
            await asyncio.to_thread(site.start_operator)
        arguments = (self._plan.build, str(site.worker_kubeconfig), str(ports[0]))
        crew: Crew = Crew(
            arguments, self._directory / "workers.log", seed, lambda: self._wants_more(crew)
        )
        return Scene(site, crew, provider, *paths)

    def _wants_more(self, crew: Crew) -> bool:
        """Calls go on until the last fault, since a fault with no traffic proves nothing."""
        return crew.issued < self._plan.calls or self._happened.total() < self._plan.faults

    async def _make_trouble(self, scene: Scene) -> None:
        plan, crew = self._plan, scene.crew
        under_way: list[str] = []

        async def cause(kind: str, dice: random.Random) -> None:
            await FAULTS[kind][0](scene, dice)
            under_way.remove(kind)
            self._happened[kind] += 1

        due = schedule(plan.seed, plan.calls, plan.faults, plan.kinds)
        tasks: list[asyncio.Task[None]] = []
        progress, progress_at = (0, 0), time.monotonic()
        while self._wants_more(crew):
            while due and due[0][0] <= crew.issued:
                under_way.append(kind := due.pop(0)[1])
                dice = random.Random(f"{plan.seed}/{len(due)}")
                tasks.append(asyncio.create_task(cause(kind, dice)))
            for task in filter(asyncio.Task.done, tasks):
                task.result()
            if progress != (now := (min(crew.issued, plan.calls), self._happened.total())):
                progress, progress_at = now, time.monotonic()
            elif time.monotonic() - progress_at > _PATIENCE_SECONDS:
                raise SetupError(
                    f"The round is stuck at call {crew.issued}, with the faults {under_way} under "
                    f"way. See the logs in {self._directory}."
                )
            await asyncio.sleep(0.02)

    async def _come_to_rest(self, scene: Scene) -> None:
        await until(lambda: scene.crew.is_idle and scene.provider.webhooks.is_idle)
        while await asyncio.to_thread(self._awaits_the_operator):
            await asyncio.sleep(0.5)

    def _awaits_the_operator(self) -> bool:
        """A worker that was killed may have had its answer, and left its report unwritten."""
        return any(
            effect.status.attention is not Attention.CONFLICT
            for state in (State.EXECUTING, State.AMBIGUOUS)
            for effect in self._site.effects(state=state)
        )

    def _keep_evidence(self, scene: Scene, ledger: list[Effect]) -> None:
        logs = {
            "provider": map(asdict, scene.provider.acts),
            "webhooks": map(asdict, scene.provider.webhooks.deliveries),
            "reads": map(asdict, scene.provider.reads),
            "workers": map(asdict, scene.crew.lines),
            "leases": map(asdict, scene.workers_path.lease_requests),
            "ledger": (effect.to_dict() for effect in ledger),
        }
        for name, rows in logs.items():
            text = "".join(f"{json.dumps(row)}\n" for row in rows)
            (self._directory / f"{name}.jsonl").write_text(text)
