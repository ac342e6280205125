"""Writes that outlive their caller. An exiting process waits a little for them."""

import asyncio
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, TypeVar

from tenacity import wait_exponential

from kubeffect.concurrency import NoThread, PerProcess, WorkQueue, backoff, ticks
from kubeffect.engine import threads
from kubeffect.store.errors import StoreError, Unreadable, safe_text

T = TypeVar("T")
log = logging.getLogger("kubeffect")

LINGER_SECONDS = 10
MAX_DEFERRED = 64
"""So also the most doubts that a crash can add."""
_MAX_REFUSALS = 3
_BACKOFF = wait_exponential(multiplier=0.1, max=5)

Write = Callable[[], object]


class _Outbox:
    def __init__(self) -> None:
        # Apart, so that writes which are stuck hold up none that is new.
        self.retries = WorkQueue("kubeffect-report", threads=4)
        self.first_tries = WorkQueue("kubeffect-deferred", threads=8)
        self.lock = threading.Lock()
        self.pending: set[Future[Any]] = set()
        # By name alone, since two ledgers may be one namespace.
        self.deferred: dict[str, Future[None]] = {}
        self.is_lingering = False

    def linger(self) -> None:
        give_up_at = ticks() + LINGER_SECONDS
        while True:
            time.sleep(0.05)
            if threading.main_thread().is_alive():
                give_up_at = ticks() + LINGER_SECONDS
            with self.lock:
                if not self.pending or ticks() > give_up_at:
                    self.is_lingering = False
                    return


_outbox = PerProcess(_Outbox)


def flush_on_exit(work: Future[Any]) -> None:
    """Nobody waits for this any longer, but the process should not exit in the middle of it."""
    outbox = _outbox.get()
    with outbox.lock:
        outbox.pending.add(work)
        start, outbox.is_lingering = not outbox.is_lingering, True
    work.add_done_callback(outbox.pending.discard)
    if start:
        try:
            # Not `atexit`, which multiprocessing's children skip.
            threading.Thread(target=outbox.linger, name="kubeffect-linger", daemon=False).start()
        except (RuntimeError, MemoryError):
            outbox.is_lingering = False  # The write goes on, and the next one tries again.


def detach(write: Write) -> Future[object]:
    """For an event loop that cannot wait for `write`."""
    flush_on_exit(work := threads.offload(write))
    return work


async def wait_for(write: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """If the waiting task is cancelled, `write` still ends, and `undo` is given its result."""

    def undo_if_done(done: Future[T]) -> None:
        if undo and done.exception() is None:
            detach(partial(undo, done.result()))

    work = threads.offload(write)
    try:
        return await asyncio.wrap_future(work)
    except BaseException:
        work.add_done_callback(undo_if_done)
        if work.running() or work.exception() is None:  # A refusal has left nothing to wait for.
            flush_on_exit(work)
        raise


def keep_trying(write: Write, seconds: float = math.inf) -> None:
    """An outage may last for any time, but a write that is itself refused is given up."""
    done, until, refusals = Future[None](), ticks() + seconds, 0
    # No thread sleeps between tries, or an outage would need one for each write.
    pauses = backoff(_BACKOFF)

    def give_up(error: Exception) -> None:
        log.error("An outcome cannot be recorded: %s", safe_text(error))
        done.set_result(None)

    def schedule(asked_to_wait: float = 0) -> None:
        try:
            threads.submit(_outbox.get().retries, attempt, asked_to_wait + next(pauses))
        except NoThread as error:
            give_up(error)

    def attempt() -> None:
        nonlocal refusals
        try:
            write()
        except StoreError as error:
            refusals += error.is_about_content or isinstance(error, Unreadable)
            if refusals >= _MAX_REFUSALS:
                return give_up(error)
            if ticks() < until:
                return schedule(error.retry_after)
        except Exception as error:
            return give_up(error)
        return done.set_result(None)

    flush_on_exit(done)
    schedule()


def defer(name: str, write: Write) -> bool:
    """Whether the report on that Effect will be written for the caller, who must else do it."""
    if not threading.main_thread().is_alive():
        return False  # The process is exiting, and may be past waiting for anything.
    outbox, done = _outbox.get(), Future[None]()

    def forget() -> None:
        with outbox.lock:
            del outbox.deferred[name]
        done.set_result(None)

    def run() -> None:
        try:
            write()
        finally:
            forget()

    with outbox.lock:
        if len(outbox.deferred) >= MAX_DEFERRED or name in outbox.deferred:
            return False
        outbox.deferred[name] = done
    flush_on_exit(done)
    try:
        outbox.first_tries.add(done, run)
    except NoThread:
        forget()
        return False
    return True


def catch_up(name: str | None, timeout: float) -> None:
    """Lets a process read its own deferred report. Half of `timeout` is left for the reading."""
    if name and (done := _outbox.get().deferred.get(name)):
        wait([done], timeout / 2)
