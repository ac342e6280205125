"""When a Job's next request may be sent: by the verifier's rate, and by the provider's word."""

import math
import threading

from kubeffect.concurrency import ticks

MAX_PAUSE_SECONDS = 3600.0
# The Job ends rather than wait for longer, so that it holds back no answer and no other verifier.
MAX_WAIT_SECONDS = 10.0
_FIRST_BACKOFF_SECONDS = 0.5


class Postponed(Exception):
    """This Job will send no more requests."""


class Throttled(Exception):
    """The provider asked for a pause, and did so again after it."""


class Throttle:
    def __init__(self, per_second: float, deadline: float) -> None:
        self._gap = 1 / per_second
        self._deadline = deadline
        self._changed = threading.Condition()
        self._queue: set[int] = set()
        self._admitted = self._sent = self._paused_until = -math.inf
        self._backoff = _FIRST_BACKOFF_SECONDS

    def join(self, place: int) -> None:
        """Keeps its place for a read that has yet to ask."""
        with self._changed:
            self._queue.add(place)

    def leave(self, place: int) -> None:
        with self._changed:
            self._queue.discard(place)
            self._changed.notify_all()

    def admit(self, place: int) -> None:
        """Waits for a turn. The lowest place goes first, so at a low rate some checks finish."""
        with self._changed:
            self.join(place)
            try:
                while (wait := self._wait_after(self._admitted)) > 0 or place != min(self._queue):
                    self._changed.wait(wait if wait > 0 else None)
                self._admitted = ticks()
            finally:
                self.leave(place)

    def space(self) -> None:
        """Just before the send: requests that were admitted apart may have connected together."""
        with self._changed:
            while (wait := self._wait_after(self._sent)) > 0:
                self._changed.wait(wait)
            self._sent = ticks()

    def accepted(self) -> None:
        with self._changed:
            self._backoff = _FIRST_BACKOFF_SECONDS

    def refused(self, retry_after: float) -> None:
        """The pause is at least a back-off, which doubles for as long as nothing is accepted."""
        with self._changed:
            now, pause = ticks(), min(retry_after, MAX_PAUSE_SECONDS)
            if now >= self._paused_until:  # Otherwise it was sent before the pause began.
                pause = max(pause, self._backoff)
                self._backoff *= 2
            self._paused_until = max(self._paused_until, now + pause)
            if pause > MAX_WAIT_SECONDS:
                self.close()
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._deadline = -math.inf
            self._changed.notify_all()

    def is_open(self) -> bool:
        return self._due_after(self._admitted) < self._deadline

    def pause_left(self) -> float:
        """Of the pause that the provider asked for."""
        return max(self._paused_until - ticks(), 0)

    def _due_after(self, last: float) -> float:
        return max(ticks(), self._paused_until, last + self._gap)

    def _wait_after(self, last: float) -> float:
        if (due := self._due_after(last)) >= self._deadline:
            raise Postponed
        return due - ticks()
