"""The provider's webhooks, and the endpoint that records them under a settler's account.

Each is true. But it may be lost, late, repeated, or ahead of the reply to its own request.
"""

import asyncio
import random
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import kubeffect
from chaos.journal import Journal
from chaos.logs import Delivery, Request, true_time
from chaos.mishaps import Mishap

# The rest are lost, so that verifiers have doubts to settle too.
_TOLD_AFTER_A_MISHAP = 0.4
_DELAYS_SECONDS = (0, 0.3, 1.5, 6)
_AFTER_THE_REPORT_SECONDS = 0.4
_REDELIVERY_SECONDS = 1


class Fate(StrEnum):
    EARLY = "early"
    REPEATED = "repeated"
    LOST = "lost"
    REFUSAL = "refusal"
    REORDERED = "reordered"

    @property
    def mishap(self) -> Mishap:
        """What becomes of the request that the webhook is about."""
        refused = {Fate.REFUSAL: Mishap.ERROR_BEFORE, Fate.REORDERED: Mishap.THROTTLED}
        return refused.get(self, Mishap.REPLY_DROPPED)


@dataclass(frozen=True)
class Stage:
    fate: Fate
    mishap: Mishap
    request: asyncio.Future[Request] = field(default_factory=asyncio.Future)
    """Set once its webhooks have been delivered."""


class Webhooks:
    def __init__(self, seed: str, journal: Journal, routine_share: float) -> None:
        """That share of ordinary payments gets one. If it is 0, only a fault sends one."""
        self._journal = journal
        self._routine_share = routine_share
        self._random = random.Random(seed)
        self._staged: deque[Stage] = deque()
        self._overtakers: dict[str, asyncio.Event] = {}
        self._under_way: set[asyncio.Task[None]] = set()
        # Its own, since an outage holds each of them up.
        self.threads = ThreadPoolExecutor(4)

    def connect(self, ledger: kubeffect.Ledger) -> None:
        self._ledger = ledger

    @property
    def is_idle(self) -> bool:
        return not self._under_way

    async def stage(self, fate: Fate, mishap: Mishap | None = None) -> Request:
        """Has it happen to the next request."""
        self._staged.append(stage := Stage(fate, mishap or fate.mishap))
        return await stage.request

    def take(self) -> Stage | None:
        return self._staged.popleft() if self._staged else None

    def has_refused(self, key: str) -> bool:
        """Whether a refusal waits for the webhook of this key's payment to go first."""
        return key in self._overtakers

    async def tell(
        self, request: Request, receipt: str | None, mishap: Mishap | None, stage: Stage | None
    ) -> None:
        """With no receipt, the provider has refused it. The reply goes out once this returns."""
        if receipt and (overtaken := self._overtakers.pop(request.key, None)):
            self._start(self._overtake(request, receipt, overtaken))
        if stage and stage.fate is Fate.REORDERED:
            self._overtakers.setdefault(request.key, asyncio.Event())
        if stage is None:
            self._tell_by_chance(request, receipt, mishap)
        elif stage.fate is Fate.EARLY:
            await self._play(stage, request, receipt)
        else:
            self._start(self._play(stage, request, receipt))

    def _tell_by_chance(self, request: Request, receipt: str | None, mishap: Mishap | None) -> None:
        share = _TOLD_AFTER_A_MISHAP if mishap else self._routine_share
        if self._routine_share and self._random.random() < share:
            for delay in self._random.choices(_DELAYS_SECONDS, k=self._random.randint(1, 3)):
                self._start(self._deliver(request, receipt, delay))
        elif self._routine_share and mishap:
            self._lose(request, receipt)

    async def _play(self, stage: Stage, request: Request, receipt: str | None) -> None:
        match stage.fate:
            case Fate.LOST:
                self._lose(request, receipt)
            case Fate.EARLY:
                await self._deliver(request, receipt)
            case Fate.REORDERED:
                await self._overtakers[request.key].wait()
                await self._deliver(request, receipt)
            case Fate.REPEATED | Fate.REFUSAL:
                for _ in range(3):
                    await self._deliver(request, receipt, _AFTER_THE_REPORT_SECONDS)
        if not stage.request.cancelled():
            stage.request.set_result(request)

    async def _overtake(self, request: Request, receipt: str, overtaken: asyncio.Event) -> None:
        await self._deliver(request, receipt)
        overtaken.set()

    def _lose(self, request: Request, receipt: str | None) -> None:
        self._journal.add(Delivery(request.key, request.attempt, bool(receipt), None))

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._under_way.add(task := asyncio.create_task(work))
        task.add_done_callback(self._under_way.discard)

    async def _deliver(self, request: Request, receipt: str | None, delay: float = 0) -> None:
        """As providers do, it tries until the endpoint answers."""
        await asyncio.sleep(delay)
        names = self._random.choice(((True, False), (False, True), (True, True)))
        loop = asyncio.get_running_loop()
        while not (
            answer := await loop.run_in_executor(
                self.threads, self._record, request, receipt, *names
            )
        ):
            await asyncio.sleep(_REDELIVERY_SECONDS)
        self._journal.add(
            Delivery(request.key, request.attempt, bool(receipt), answer, true_time())
        )

    def _record(
        self, request: Request, receipt: str | None, by_key: bool, by_idempotency_key: bool
    ) -> str | None:
        """The state that the record was left in, or the error. `None` if the ledger is away."""
        said: dict[str, Any] = (
            {"observed": "present", "result": receipt}
            if receipt
            else {
                "observed": "absent",
                "finality_ref": f"refusal-{request.attempt}",
                "finality_for": request.attempt_id,
            }
        )
        try:
            record = self._ledger.record_evidence(
                request.key if by_key else None,
                idempotency_key=request.idempotency_key if by_idempotency_key else None,
                source="provider-webhook",
                arguments={"body.payment": request.key},
                **said,
            )
        except kubeffect.LedgerUnavailable:
            return None
        except Exception as error:
            return repr(error)[:300]
        return record.state.value
