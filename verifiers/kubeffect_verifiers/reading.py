"""One read in progress, and its part in what the Job's reads share."""

from collections.abc import Iterator
from contextlib import contextmanager

from kubeffect.concurrency import ticks
from kubeffect_verifiers.memory import Memory, Share
from kubeffect_verifiers.throttle import Throttle


class Reading:
    def __init__(self, place: int, throttle: Throttle, memory: Memory) -> None:
        self._place = place
        self._throttle = throttle
        # When its own time began, and since when it has stood still. One value, for other threads.
        self._clock: tuple[float, float | None] = (ticks(), None)
        self._last_request: float | None = None
        self.memory = Share(memory, self.waiting)
        self.refusal: str | None = None
        """Why the provider put off its latest request, if it did."""
        throttle.join(place)

    def end(self) -> None:
        self._throttle.leave(self._place)
        self.memory.release()

    def admit(self) -> None:
        """Before each request. Raises `Postponed` if its turn would come too late."""
        self._last_request = None
        with self.waiting():
            self._throttle.admit(self._place)
        self._last_request = ticks()

    def space(self) -> None:
        """After `admit`, once the request has a connection."""
        with self.waiting():
            self._throttle.space()

    def accepted(self) -> None:
        self.refusal = None
        self._throttle.accepted()

    def refused(self, why: str, retry_after: float) -> None:
        self.refusal = why
        self._throttle.refused(retry_after)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Time spent behind other reads is not its own."""
        began, since = self._clock[0], ticks()
        self._clock = (began, since)
        try:
            yield
        finally:
            self._clock = (began + ticks() - since, None)

    def own_seconds(self) -> float:
        began, stopped = self._clock
        return (stopped or ticks()) - began

    def stalled_seconds(self) -> float:
        """Since its last request. A read that makes none, or waits for its turn, never stalls."""
        since = self._last_request
        return 0 if since is None else ticks() - since
