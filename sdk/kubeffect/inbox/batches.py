"""Many decisions at once: checked, shown, and only then written, each in the background."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple, TypeVar, cast

from kubeffect.concurrency import ticks
from kubeffect.engine.context import LedgerContext
from kubeffect.errors import EffectError, SetupError
from kubeffect.inbox import labels
from kubeffect.inbox.problems import Problem, explain
from kubeffect.services.bulk import no_progress
from kubeffect.services.delivery import PART_SIZE, later_timeout
from kubeffect.services.descriptions import consequences
from kubeffect.services.policy import spec_reader
from kubeffect.services.resolve import many
from kubeffect.services.resolve.proposals import (
    UNANSWERED,
    Proposal,
    ResolutionResult,
    ResolutionStatus,
    submit_or_block,
)
from kubeffect.services.resolve.rows import Row, Sheet
from kubeffect.store.errors import StoreError

log = logging.getLogger("kubeffect")

T = TypeVar("T")

SELECTION = "your selection"
"""The title of a batch that is no file."""
MAX_ROWS = 10_000
# A row that awaits its confirmation holds its whole Effect.
MAX_ROWS_HELD = 20_000
MAX_BATCHES = 200
KEEP_SECONDS = 3600
_OPERATOR_SECONDS = 30
_QUICK_SECONDS = 3
_PLANNED = ResolutionResult(ResolutionStatus.PLANNED)
_PERHAPS = ResolutionResult(ResolutionStatus.UNSEEN, "no answer was read. Open it to see.")
_NOT_REACHED = ResolutionResult(ResolutionStatus.UNWRITTEN, "it stopped before this row.")
_BLOCKED = "The record says something else, so nothing is sent. Open it, and settle the conflict."
_NOT_BLOCKED = "It is on record as not having happened. Open it now, and say that it happened."
_RAN_AGAIN = (
    "That attempt is on record as not having happened, and it was tried again. If the provider "
    "shows both, it has happened twice."
)


class Phase(StrEnum):
    CHECKING = "checking"
    PREVIEW = "preview"
    WRITING = "writing"
    DONE = "done"
    STOPPED = "stopped"


class Line(NamedTuple):
    row: Row
    plan: Proposal | None
    """Until it is written."""
    result: ResolutionResult
    warnings: list[str]


def _for_a_page(result: ResolutionResult) -> ResolutionResult:
    """In support's words, with no command, and without the Effect, which is large."""
    if result.status is ResolutionStatus.UNSEEN:
        return _PERHAPS
    if result.status is ResolutionStatus.CONFLICT:
        why = _BLOCKED
    elif result.next_command[:1] == ("resolve",):
        why = _NOT_BLOCKED if result.blocker else _RAN_AGAIN
    else:
        why = labels.plain(result.why) + " Open it to see." * bool(result.next_command)
    return ResolutionResult(result.status, why)


class Batch:
    def __init__(self, user: str, title: str, sheet: Sheet) -> None:
        self.id, self.user, self.title, self.sheet = secrets.token_urlsafe(12), user, title, sheet
        self.phase = Phase.CHECKING
        self.progress = ("Starting", 0, len(sheet.rows))
        self.problem: Problem | None = None
        self.was_confirmed = False
        self.touched_at = ticks()
        self._plans: list[Proposal | ResolutionResult] = []
        self._keys: dict[int, str | None] = {}
        self._warnings: dict[int, list[str]] = {}
        self._confirming = threading.Lock()

    @property
    def is_file(self) -> bool:
        return self.title != SELECTION

    @property
    def is_busy(self) -> bool:
        return self.phase in (Phase.CHECKING, Phase.WRITING)

    @property
    def namespaces(self) -> set[str]:
        return {row.namespace for row in self.sheet.rows}

    @property
    def is_warned(self) -> bool:
        return any(self._warnings.values())

    def key_of(self, row: Row) -> str:
        """The record's own where that is known, since a spreadsheet may have rewritten it."""
        return self._keys.get(row.line) or row.key or row.name

    def proposals(self) -> list[Proposal]:
        return [plan for plan in self._plans if isinstance(plan, Proposal)]

    def lines(self) -> Iterator[Line]:
        for row, plan in zip(self.sheet.rows, self._plans, strict=False):
            if isinstance(plan, Proposal):
                yield Line(row, plan, _PLANNED, self._warnings[row.line])
            else:
                yield Line(row, None, plan, [])

    def check(self, ledger: LedgerContext) -> None:
        """The warnings are fixed here, so that those confirmed are those that were shown."""

        def work() -> Phase:
            plans = many.propose(ledger, self.sheet.rows, _OPERATOR_SECONDS, self._count)
            spec_of = spec_reader(ledger, strict=True)
            plans = [p if isinstance(p, Proposal) else p.blocker or p for p in plans]
            for row, plan in zip(self.sheet.rows, plans, strict=True):
                if isinstance(plan, Proposal):
                    self._keys[row.line] = plan.checked.spec.key
                    self._warnings[row.line] = consequences.warnings(plan, spec_of(plan.checked))
                else:
                    self._keys[row.line] = plan.key
            self._plans = [p if isinstance(p, Proposal) else _for_a_page(p) for p in plans]
            return Phase.PREVIEW

        self._start(work)

    def write(self, ledger: LedgerContext) -> None:
        """What the preview showed. On a record that has changed since, it at most blocks it."""

        def work() -> Phase:
            try:
                self._write(ledger)
            finally:
                self._plans = [_NOT_REACHED if isinstance(p, Proposal) else p for p in self._plans]
            return Phase.DONE

        with self._confirming:
            if self.phase is not Phase.PREVIEW:  # A second click.
                return
            self.phase, self.was_confirmed = Phase.WRITING, True
            self.progress = ("Starting", 0, len(self.proposals()))
        self._start(work)

    def _write(self, ledger: LedgerContext) -> None:
        """In parts, since a row holds three versions of its Effect while it is written."""
        planned = [index for index, plan in enumerate(self._plans) if isinstance(plan, Proposal)]
        timeout: float = _OPERATOR_SECONDS
        for done in range(0, len(planned), PART_SIZE):
            self.progress = "Recording", done, len(planned)
            part = {i: cast(Proposal, self._plans[i]) for i in planned[done : done + PART_SIZE]}
            for index in part:
                self._plans[index] = _PERHAPS
            results = submit_or_block(ledger, list(part.values()), timeout, no_progress)
            for index, result in zip(part, results, strict=True):
                self._plans[index] = _for_a_page(result)
            # A silent operator is awaited only once.
            is_silent = all(result.status in UNANSWERED.values() for result in results)
            timeout = _QUICK_SECONDS if is_silent else later_timeout(_OPERATOR_SECONDS)

    def _start(self, work: Callable[[], Phase]) -> None:
        def run() -> None:
            phase = Phase.STOPPED
            try:
                phase = work()
            except (StoreError, EffectError, SetupError) as error:
                self.problem = explain(error)
            except Exception:
                log.exception("A batch failed")
                self.problem = Problem(500, "Something went wrong", "The log has the cause.")
            self.touched_at, self.phase = ticks(), phase

        thread = threading.Thread(target=run, name="kubeffect-batch", daemon=True)
        thread.start()
        thread.join(_QUICK_SECONDS)  # So that a small one needs no page of progress.

    def _count(self, items: Iterable[T], total: int, label: str) -> Iterator[T]:
        for done, item in enumerate(items, 1):
            self.progress = label, done, total
            yield item


class Batches:
    """Each is its author's alone. The oldest that are idle make room."""

    def __init__(self) -> None:
        self._batches: dict[str, Batch] = {}
        self._lock = threading.Lock()

    def add(self, batch: Batch) -> None:
        with self._lock:
            self._forget_old()
            kept = [*self._batches.values(), batch]
            idle = sorted((b for b in kept if not b.is_busy), key=lambda b: b.touched_at)
            while len(kept) > MAX_BATCHES or sum(len(b.sheet.rows) for b in kept) > MAX_ROWS_HELD:
                if not idle:
                    text = "Other files are being worked through. Try again in a minute."
                    raise Problem(429, "The inbox is busy", text)
                kept.remove(idle.pop(0))
            self._batches = {each.id: each for each in kept}

    def get(self, name: str, user: str) -> Batch:
        with self._lock:
            self._forget_old()
            batch = self._batches.get(name)
        if batch is None or batch.user != user:
            text = (
                "A preview or a result is kept for at most an hour, and only for its author. The "
                "same file is safe to upload again: rows that were recorded are left as they are."
            )
            raise Problem(404, "That is no longer here", text, link=("Upload a file", "/bulk"))
        return batch

    def writing(self) -> int:
        return sum(batch.phase is Phase.WRITING for batch in self._batches.values())

    def _forget_old(self) -> None:
        since = ticks() - KEEP_SECONDS
        self._batches = {
            i: b for i, b in self._batches.items() if b.is_busy or b.touched_at > since
        }
