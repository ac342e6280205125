"""The threads that work for callers. Their number does not grow with the number of calls."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from kubeffect.concurrency import NoThread, PerProcess, WorkQueue

T = TypeVar("T")

# Apart, so that neither a flood of calls nor one of stuck reports can starve a lease.
renewals = PerProcess(lambda: WorkQueue("kubeffect-lease", threads=8, native=True))
_offloaded = PerProcess(lambda: WorkQueue("kubeffect-async", threads=32))


def is_main_program() -> bool:
    """Whether the caller is the process's own work, and not one thread or task among many."""
    return threading.current_thread() is threading.main_thread() and not asyncio._get_running_loop()


def submit(queue: WorkQueue, task: Callable[[], object], delay: float = 0) -> None:
    try:
        queue.add(task, task, delay)
    except NoThread:
        # A process that has run an executor has one of these, so its outcome is still written.
        renewals.get().add(task, task, delay)


def offload(work: Callable[[], T], delay: float = 0) -> Future[T]:
    """Run blocking work for an event loop. It runs to its end, whatever becomes of the loop."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    submit(_offloaded.get(), run, delay)
    return future


async def in_thread(work: Callable[[], T]) -> T:
    return await asyncio.wrap_future(offload(work))


async def sleep(seconds: float) -> None:
    """Unlike `asyncio.sleep`, it ends even if an application's test has frozen the loop's clock."""
    await asyncio.wrap_future(offload(lambda: None, seconds))
