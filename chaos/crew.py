"""The worker processes, and the at-least-once queue that feeds them."""

import asyncio
import json
import random
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from chaos.logs import Line, Step, true_time
from chaos.payments import is_long, key_of

_WORKERS = 3
_NEW_CALLS_AT_ONCE = 3
_DELIVERED_TWICE = 0.03


@dataclass(eq=False)
class Member:
    number: int
    process: asyncio.subprocess.Process
    owed: set[str] = field(default_factory=set)
    untried: set[str] = field(default_factory=set)
    has_spoken: bool = False
    frozen_at: str | None = None
    held: list[str] = field(default_factory=list)
    skews: int = 0

    def order(self, order: str) -> None:
        assert self.process.stdin is not None
        if not self.process.stdin.is_closing():
            self.process.stdin.write(f"{order}\n".encode())

    def deliver(self, key: str) -> None:
        if key not in self.owed:
            self.owed.add(key)
            self.order(f"pay {key}")


class Crew:
    def __init__(
        self, arguments: Sequence[str], errors: Path, seed: str, wants_more: Callable[[], bool]
    ) -> None:
        self.lines: list[Line] = []
        self.issued = 0
        self.finished: set[str] = set()
        self.members: list[Member] = []
        self._arguments = arguments
        self._errors = errors
        self._random = random.Random(seed)
        self._wants_more = wants_more
        self._listeners: list[asyncio.Task[None]] = []

    @property
    def is_idle(self) -> bool:
        return not any(member.owed for member in self.members)

    async def start(self) -> None:
        self.members = [await self._hire() for _ in range(_WORKERS)]
        for member in self.members:
            self._feed(member)

    async def replace(self, member: Member) -> None:
        self.lines.append(Line(member.number, Step.KILLED, at=true_time()))
        member.process.kill()
        successor = self.members[self.members.index(member)] = await self._hire()
        self.redeliver(member)
        self._feed(successor)

    def redeliver(self, member: Member) -> None:
        """What a queue does when a consumer goes quiet."""
        for key in sorted(member.owed):
            self._another(member).deliver(key)

    def deliver_to_all(self, key: str) -> None:
        for member in self.members:
            member.deliver(key)

    async def dismiss(self) -> None:
        """A worker that exits in good order has had the time to write every report."""
        for member in self.members:
            assert member.process.stdin is not None
            member.process.stdin.close()
        await asyncio.gather(*self._listeners)

    def kill(self) -> None:
        for member in self.members:
            if member.process.returncode is None:
                member.process.kill()

    async def _hire(self) -> Member:
        with self._errors.open("ab") as errors:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "chaos.worker", *self._arguments),
                cwd=Path(__file__).parent.parent,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # Ctrl-C is for the harness, which then ends them.
            )
        member = Member(len(self._listeners), process)
        self._listeners.append(asyncio.create_task(self._listen(member)))
        return member

    async def _listen(self, member: Member) -> None:
        assert member.process.stdout is not None
        async for text in member.process.stdout:
            step, *rest = json.loads(text)
            self.lines.append(line := Line(member.number, Step(step), *rest))
            member.has_spoken = True
            if line.step is Step.FROZE:
                member.frozen_at = line.key
            if line.step is Step.HELD:
                member.held.append(line.key)
            member.skews += line.step is Step.SKEWED
            if line.step is Step.ANSWERED or line.detail == "Conflict":
                member.owed.discard(line.key)
                self.finished.add(line.key)
            # With the ledger down, new calls would pile up without bound.
            is_in_doubt = line.detail in ("OutcomeUnknown", "Conflict")
            if line.step in (Step.ANSWERED, Step.HELD) or is_in_doubt:
                member.untried.discard(line.key)
                self._feed(member)
        if await member.process.wait() == 0:
            self.lines.append(Line(member.number, Step.EXITED))

    def _feed(self, member: Member) -> None:
        while (
            member in self.members
            and len(member.untried) < _NEW_CALLS_AT_ONCE
            and self._wants_more()
        ):
            self.issued += 1
            if not is_long(key := key_of(self.issued)):  # Other calls go on beside a long one.
                member.untried.add(key)
            member.deliver(key)
            if self._random.random() < _DELIVERED_TWICE:
                self._another(member).deliver(key)

    def _another(self, member: Member) -> Member:
        return self._random.choice([other for other in self.members if other is not member])
