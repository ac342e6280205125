"""The workers and the proxies' callers, and the at-least-once queue that feeds them."""

import asyncio
import itertools
import json
import os
import random
import signal
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from chaos.journal import Journal
from chaos.logs import Line, Step, Told, true_time
from chaos.payments import is_long, key_of, number_of

_DELIVERED_TWICE = 0.03


@dataclass(frozen=True, eq=False)
class Shift:
    """How the workers are run, or the callers."""

    module: str
    size: int
    arguments: Sequence[str]
    environment: Mapping[str, str]
    new_calls_at_once: int
    """For each member."""
    tick_seconds: float
    """Their logs are read this often. To wake for each line would cost as much as the call."""


@dataclass(eq=False)
class Member:
    number: int
    shift: Shift
    process: asyncio.subprocess.Process
    owed: set[str] = field(default_factory=set)
    untried: set[str] = field(default_factory=set)
    has_spoken: bool = False
    frozen_at: str | None = None
    held: list[str] = field(default_factory=list)
    skews: int = 0
    running: int = 0
    _unsent: list[str] = field(default_factory=list)

    def order(self, order: str) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._send)
        self._unsent.append(f"{order}\n")

    def _send(self) -> None:
        assert self.process.stdin is not None
        if not self.process.stdin.is_closing():
            self.process.stdin.write("".join(self._unsent).encode())
        self._unsent.clear()

    def deliver(self, key: str) -> None:
        if key not in self.owed:
            self.owed.add(key)
            self.order(f"pay {key}")


class Crew:
    def __init__(
        self,
        workers: Shift,
        callers: Shift,
        journal: Journal,
        errors: Path,
        seed: str,
        wants_more: Callable[[Shift], bool],
    ) -> None:
        self.issued = self.answered = 0
        self.refusals: Counter[str] = Counter()
        # By the key's number. Callers and workers share none, since their arguments differ.
        self._finished, self._is_proxied = bytearray(1), bytearray(1)
        self.members: list[Member] = []
        self._workers, self._callers, self._journal = workers, callers, journal
        self._errors = errors
        self._numbers = itertools.count()
        self._random = random.Random(seed)
        self._wants_more = wants_more
        self._listeners: list[asyncio.Task[None]] = []

    @property
    def workers(self) -> list[Member]:
        return [member for member in self.members if member.shift is self._workers]

    @property
    def callers(self) -> list[Member]:
        return [member for member in self.members if member.shift is self._callers]

    @property
    def is_idle(self) -> bool:
        return not any(member.owed for member in self.members)

    def has_finished(self, key: str) -> bool:
        return bool(self._finished[number_of(key)])

    async def start(self) -> None:
        for shift in (self._callers, self._workers):
            self.members += [await self._hire(shift) for _ in range(shift.size)]
        for member in self.members:
            self._feed(member)

    async def replace(self, member: Member) -> None:
        self._journal.add(Line(member.number, Step.KILLED, at=true_time()))
        member.process.kill()
        successor = self.members[self.members.index(member)] = await self._hire(member.shift)
        self.redeliver(member)
        self._feed(successor)

    def redeliver(self, member: Member) -> None:
        """What a queue does when a consumer goes quiet."""
        for key in sorted(member.owed):
            self._another(member).deliver(key)

    def deliver_again(self, key: str) -> None:
        self._random.choice(self._payers_of(key)).deliver(key)

    def deliver_to_all(self, key: str) -> None:
        for member in self._payers_of(key):
            member.deliver(key)

    def _payers_of(self, key: str) -> list[Member]:
        return self.callers if self._is_proxied[number_of(key)] else self.workers

    async def dismiss(self) -> None:
        """A worker that exits in good order has had the time to write every report."""
        for member in self.members:
            assert member.process.stdin is not None
            member.process.stdin.close()
            if member.process.returncode is None:  # A round that stalled may have left it frozen.
                member.process.send_signal(signal.SIGCONT)
        await asyncio.gather(*self._listeners)

    def kill(self) -> None:
        for member in self.members:
            if member.process.returncode is None:
                member.process.kill()

    async def _hire(self, shift: Shift) -> Member:
        number = next(self._numbers)
        log = self._journal.directory / f"worker-{number}.log"
        with self._errors.open("ab") as errors, log.open("ab") as output:
            output.truncate(0)
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", shift.module, *shift.arguments),
                cwd=Path(__file__).parent.parent,
                env={**os.environ, **shift.environment},
                stdin=asyncio.subprocess.PIPE,
                stdout=output,
                stderr=errors,
                start_new_session=True,  # Ctrl-C is for the harness, which then ends them.
            )
        member = Member(number, shift, process)
        self._listeners.append(asyncio.create_task(self._listen(member, log.open("rb"))))
        log.unlink()  # The journal gets each line.
        return member

    async def _listen(self, member: Member, log: BinaryIO) -> None:
        with log:
            unfinished, code = b"", None
            while code is None:
                await asyncio.sleep(member.shift.tick_seconds)
                code = member.process.returncode
                *texts, unfinished = (unfinished + log.read()).split(b"\n")
                for step, *rest in json.loads(b"[%s]" % b",".join(texts)):
                    if step == Told.__name__:
                        self._journal.add(Told(*rest))
                    else:
                        self._hear(member, Line(member.number, Step(step), *rest))
                self._feed(member)
        if code == 0:
            self._journal.add(Line(member.number, Step.EXITED))

    def _hear(self, member: Member, line: Line) -> None:
        self._journal.add(line)
        member.has_spoken = True
        match line.step:
            case Step.STARTED:
                member.running += 1
            case Step.RETURNED | Step.NOT_EXECUTED | Step.RAISED:
                member.running -= 1
            case Step.ANSWERED:
                self.answered += 1
            case Step.REFUSED:
                self.refusals[line.detail] += 1
            case Step.FROZE:
                member.frozen_at = line.key
            case Step.HELD:
                member.held.append(line.key)
            case Step.SKEWED:
                member.skews += 1
        if line.step is Step.ANSWERED or line.detail == "Conflict":
            member.owed.discard(line.key)
            self._finished[number_of(line.key)] = 1
        # With the ledger down, new calls would pile up without bound.
        if line.step in (Step.ANSWERED, Step.HELD) or line.detail in ("OutcomeUnknown", "Conflict"):
            member.untried.discard(line.key)

    def _feed(self, member: Member) -> None:
        while (
            member in self.members
            and len(member.untried) < member.shift.new_calls_at_once
            and self._wants_more(member.shift)
        ):
            self.issued += 1
            self._finished.append(0)
            self._is_proxied.append(member.shift is self._callers)
            if not is_long(key := key_of(self.issued)):  # Other calls go on beside a long one.
                member.untried.add(key)
            member.deliver(key)
            if self._random.random() < _DELIVERED_TWICE:
                self._another(member).deliver(key)

    def _another(self, member: Member) -> Member:
        peers = (other for other in self.members if other.shift is member.shift)
        return self._random.choice([other for other in peers if other is not member])
