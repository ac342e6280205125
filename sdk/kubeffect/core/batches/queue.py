"""The checks that wait for a Job, and whose turn it is."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count

from kubeffect.core.batches.members import Demand

Key = tuple[str, str]
"""A namespace, and the name of an Effect or a verifier in it."""


def has_room(free: int, own: int) -> bool:
    """For another Job of a verifier that has `own`. One that hangs never takes the last place."""
    return free > own


@dataclass
class _Line:
    """One verifier's. `due` and `has_request` may still count a check that has left."""

    due: datetime
    has_request: bool = False
    demands: dict[str, Demand] = field(default_factory=dict)
    served: int = 0


class CheckQueue:
    """Requests go first. Then namespaces take turns, and so do the verifiers within one."""

    def __init__(self) -> None:
        self._lines: dict[Key, _Line] = {}
        self._verifiers: dict[Key, str] = {}
        self._served: dict[str, int] = {}
        self._turns = count(1)

    def add(self, effect: Key, demand: Demand) -> None:
        namespace, name = effect
        if self._verifiers.get(effect) != demand.verifier:
            self.remove(effect)
        verifier = (namespace, demand.verifier)
        if verifier not in self._lines:
            self._lines[verifier] = _Line(demand.due, served=next(self._turns))
            self._served.setdefault(namespace, next(self._turns))
        line = self._lines[verifier]
        line.demands[name], self._verifiers[effect] = demand, demand.verifier
        line.due = min(line.due, demand.due)
        line.has_request |= demand.is_requested

    def restore(self, effect: Key, demand: Demand) -> None:
        """Puts back one that was taken, unless it has been added again since."""
        if effect not in self._verifiers:
            self.add(effect, demand)

    def remove(self, effect: Key) -> None:
        if (name := self._verifiers.pop(effect, None)) is None:
            return
        line = self._lines[verifier := (effect[0], name)]
        del line.demands[effect[1]]
        if not line.demands:
            del self._lines[verifier]
            if all(namespace != effect[0] for namespace, _ in self._lines):
                del self._served[effect[0]]

    def length(self, verifier: Key) -> int:
        return len(self._lines[verifier].demands) if verifier in self._lines else 0

    def has_request(self, verifier: Key) -> bool:
        return verifier in self._lines and self._lines[verifier].has_request

    def in_turn(self) -> list[tuple[Key, datetime]]:
        """The verifiers, each with the time at which its first check is due."""

        def turn(verifier: Key) -> tuple[bool, int, int]:
            line = self._lines[verifier]
            return not line.has_request, self._served[verifier[0]], line.served

        return [(verifier, self._lines[verifier].due) for verifier in sorted(self._lines, key=turn)]

    def take(self, verifier: Key, size: int, now: datetime) -> dict[str, Demand]:
        """Removes the checks for its next Job, by their Effects' names. That is its turn."""
        if (line := self._lines.get(verifier)) is None:
            return {}
        line.served = self._served[verifier[0]] = next(self._turns)

        def urgency(name: str) -> tuple[bool, datetime]:
            return not line.demands[name].is_requested, line.demands[name].due

        if not (due := [name for name, demand in line.demands.items() if demand.due <= now]):
            return self._take(verifier, ())
        first = line.demands[min(due, key=urgency)]
        alike = (name for name in due if line.demands[name].goes_with(first))
        return self._take(verifier, heapq.nsmallest(min(size, first.limit or size), alike, urgency))

    def take_all(self, verifier: Key, *, only_requests: bool = False) -> dict[str, Demand]:
        if (line := self._lines.get(verifier)) is None:
            return {}
        names = [
            name for name, each in line.demands.items() if each.is_requested or not only_requests
        ]
        return self._take(verifier, names)

    def _take(self, verifier: Key, names: Iterable[str]) -> dict[str, Demand]:
        line = self._lines[verifier]
        taken = {name: line.demands[name] for name in names}
        for name in taken:
            self.remove((verifier[0], name))
        if left := line.demands.values():
            line.due = min(demand.due for demand in left)
            line.has_request = any(demand.is_requested for demand in left)
        return taken
