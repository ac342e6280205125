"""Runs a Job's reads side by side, so that none can spoil another, until its deadline."""

import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import NamedTuple

from kubeffect.api.observation import Binding, Observation
from kubeffect.api.verifier import VerifierSpec
from kubeffect.concurrency import ticks
from kubeffect.core.verification.judge import cause_of, compact_json, unknown, without_result
from kubeffect.core.verification.verdicts import Verdicts
from kubeffect_verifiers.memory import Memory
from kubeffect_verifiers.reading import Reading
from kubeffect_verifiers.throttle import Postponed, Throttle, Throttled

# No termination message could hold more, and a Job keeps every answer until it ends.
MAX_RESULT_BYTES = 32 << 10
# The least that a Job with answers to report waits for a read that has stalled.
STRAGGLER_SECONDS = 5.0

# The Job's deadline also counts the time that its pod took to start.
_START_ALLOWANCE = timedelta(seconds=30)
# Short, because a Ctrl-C that lands on another thread does not wake the one that waits.
_POLL_SECONDS = 0.1

ReadChecks = Callable[[list[Binding], Reading], Iterable[tuple[int, Observation]]]
"""Gives each answer as soon as it is known, with its binding's place in the list."""


class Concurrency(NamedTuple):
    usual: int
    most: int
    """With those that have stalled, which make way for others."""


@dataclass(eq=False)
class _Task:
    """The checks that one read answers."""

    checks: list[int]
    reading: Reading | None = None
    was_throttled: bool = False
    was_postponed: bool = False


class Job:
    """Its time runs from when it is made."""

    def __init__(self, spec: VerifierSpec, bindings: Sequence[Binding]) -> None:
        self._bindings = bindings
        self._seconds = max(spec.timeout / 2, spec.timeout - _START_ALLOWANCE).total_seconds()
        self._deadline = ticks() + self._seconds
        self._throttle = Throttle(spec.max_requests_per_second, self._deadline)
        self._memory = Memory()
        self._changed = threading.Condition()
        self._places = count()
        self._waiting: deque[_Task] = deque()
        self._running: dict[_Task, Reading] = {}
        self._answers: dict[int, Observation] = {}
        self._straggler_seconds = STRAGGLER_SECONDS

    def run(self, groups: list[list[int]], read: ReadChecks, concurrency: Concurrency) -> Verdicts:
        """Each group of checks, given by their places in the bindings, is one call of `read`."""
        tasks = [_Task(group) for group in groups]
        self._waiting.extend(tasks)
        with self._changed:
            try:
                while (left := self._deadline - ticks()) > 0:
                    while self._waiting and self._has_room(concurrency):
                        self._start(self._waiting.popleft(), read)
                    if not self._running or self._has_only_stragglers():
                        break
                    self._changed.wait(min(left, _POLL_SECONDS))
            finally:
                self._throttle.close()
            self._give_up(tasks)
            return Verdicts(dict(self._answers), round(self._throttle.pause_left(), 3))

    def _has_room(self, concurrency: Concurrency) -> bool:
        stall = max(self._seconds / 30, 0.25)
        busy = sum(reading.stalled_seconds() < stall for reading in self._running.values())
        is_full = busy >= concurrency.usual or len(self._running) >= concurrency.most
        return not is_full and self._throttle.is_open()

    def _has_only_stragglers(self) -> bool:
        """The operator runs them again among fewer checks, so a slow one gets all of a Job's time.

        It does so only if this Job answered some, and the provider has asked for no pause.
        """
        if not self._answers or self._waiting or self._throttle.pause_left():
            return False
        stalls = (reading.stalled_seconds() for reading in self._running.values())
        return min(stalls) >= self._straggler_seconds

    def _start(self, task: _Task, read: ReadChecks) -> None:
        reading = Reading(next(self._places), self._throttle, self._memory)
        task.reading = self._running[task] = reading
        # A thread, because socket time-outs bound neither a name look-up nor a reply that trickles.
        threading.Thread(target=self._work, args=(task, read, reading), daemon=True).start()

    def _work(self, task: _Task, read: ReadChecks, reading: Reading) -> None:
        failure, is_put_back = None, False
        try:
            for place, answer in read([self._bindings[check] for check in task.checks], reading):
                kept = _bounded(answer)
                with self._changed:
                    self._answers[task.checks[place]] = kept
        except Postponed:
            task.was_postponed = True
        except Throttled as error:
            failure, is_put_back = str(error), not task.was_throttled
        except BaseException as error:
            failure = cause_of(error)
        reading.end()
        with self._changed:
            self._straggler_seconds = max(self._straggler_seconds, 2 * reading.stalled_seconds())
            if is_put_back:
                task.was_throttled = True
                # The limit may be on its account alone, which its neighbours are likely to share.
                random.shuffle(self._waiting)
                self._waiting.append(task)
            elif failure is not None:
                self._fail(task, failure)
            del self._running[task]
            self._changed.notify()

    def _give_up(self, tasks: list[_Task]) -> None:
        """A check that had its chance is `unknown`. The others are left for the next Job."""
        too_slow = f"the read did not finish in {self._seconds:g}s"
        is_late = ticks() >= self._deadline
        for task, reading in self._running.items():
            is_stuck = is_late and not any(check in self._answers for check in task.checks)
            if is_stuck and reading.own_seconds() >= self._seconds / 2:
                self._fail(task, too_slow)
        for task in tasks:
            # Otherwise one key that is always refused would be the first of every Job, and end it.
            if task.reading and task.reading.refusal and (task is tasks[0] or not self._answers):
                self._fail(task, task.reading.refusal)
        if tasks and not self._answers:
            too_many = (
                f"the read needs more requests than maxRequestsPerSecond allows in "
                f"{self._seconds:g}s: raise that, or timeout"
            )
            self._fail(tasks[0], too_many if tasks[0].was_postponed else too_slow)

    def _fail(self, task: _Task, why: str) -> None:
        for check in task.checks:
            self._answers.setdefault(check, unknown(self._bindings[check].attempt_id, why))


def _bounded(answer: Observation) -> Observation:
    fits = len(compact_json(answer.result)) <= MAX_RESULT_BYTES
    return answer if fits else without_result(answer)
