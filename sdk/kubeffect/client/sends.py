"""One count of what may have left this process in an attempt, and the one rule that reads it.

A send counts from before it begins. It stops counting only on proof that it did nothing.
"""

import threading
from collections.abc import Callable

from kubeffect.concurrency import PerProcess, ticks
from kubeffect.errors import NotExecuted

# Those that a client returned as replies, by request. Each raises, in place of an error or of none.
Rejections = dict[object, Callable[[Exception | None], None]]


class ClientRefusal(NotExecuted):
    """An integrated client's proof that it sent nothing. It cannot see what else was done."""


class _UnattributedSends:
    """Sends outside any attempt. One that runs may have started their thread without a context."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: dict[object, float] = {}
        self._latest_sent = -1.0

    def begin(self, send: object) -> None:
        with self._lock:
            self._under_way[send] = ticks()

    def end(self, send: object, *, did_nothing: bool) -> None:
        with self._lock:
            began_at = self._under_way.pop(send, -1)
            if not did_nothing:
                self._latest_sent = max(self._latest_sent, began_at)

    def any_since(self, moment: float) -> bool:
        with self._lock:
            return max([self._latest_sent, *self._under_way.values()]) >= moment


unattributed = PerProcess(_UnattributedSends)


class Sends:
    """Shared by every integration, client, thread and task of one attempt."""

    def __init__(self) -> None:
        self.began_at = ticks()
        # The protected calls inside the executor that may have acted.
        self.inner_calls: set[object] = set()
        self._lock = threading.Lock()
        self._count = 0
        self._is_used = False
        self.is_closed = False
        # After a fork, neither process can count what the other sends.
        self.has_forked = False
        # The fact that tells a verifier that one send is all there is, and the lock on its writes.
        self.sole_fact: str | None = None
        self.binding = threading.Lock()
        # Of the latest reply, unless that was a success.
        self.error_status: int | None = None
        self.handed_over: Rejections = {}

    def add(self) -> bool:
        """False once the executor has ended, and its report may be on the way."""
        with self._lock:
            if self.is_closed:
                return False
            self._count += 1
            self._is_used = True
            self.error_status = None
            return True

    def remove(self) -> None:
        with self._lock:
            self._count -= 1

    def close(self) -> None:
        with self._lock:
            self.is_closed = True

    def may_have_acted(self, *, beside: int = 0) -> bool:
        """Whether anything may have been done, beside that many sends of the one who asks."""
        with self._lock:
            return (
                self._count > beside
                or bool(self.inner_calls)
                or (self._is_used and unattributed.get().any_since(self.began_at))
            )
