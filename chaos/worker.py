"""A worker that retries each payment, whatever it is told, until it has a result or a Conflict.

It reads orders from stdin and logs to stdout. Half of the calls through the relay are sync, and
half async. On PostgreSQL, most keys bypass the relay, on a few plain threads.
"""

import asyncio
import itertools
import json
import os
import queue
import random
import signal
import socket
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Literal
from unittest import mock

import kubeffect
from chaos.builds import Build
from chaos.logs import LONG_CALL_SECONDS, Request, Step, log, true_time
from chaos.payments import is_long, is_relayed, reports_in_background
from chaos.provider import WORKER_PATIENCE_SECONDS
from chaos.stalls import STALL_SECONDS, TICK_SECONDS, Stalls
from kubeffect.client.attempt import Frame
from kubeffect.core.effects.history import Reason
from kubeffect.core.effects.reports import Report
from kubeffect.engine import processes
from kubeffect.engine.renewer import Renewer
from kubeffect.local.daemon import LOOPBACK
from kubeffect.store.clock import ServerClock

RELAYED_URL, DIRECT_URL = "CHAOS_RELAYED_URL", "CHAOS_DIRECT_URL"
"""Variables, since each URL has a password."""

_LONGEST_PAUSE_SECONDS = 1 if DIRECT_URL in os.environ else 0.25
_DIRECT_THREADS = 3
_LEDGER_PATIENCE_SECONDS = 6

# A proxy's calls have their arguments under this name, and one verifier serves both.
_Body = dict[str, str]
_Way = Callable[[str], Awaitable[str]]
_Report = Literal["foreground", "background"]
_REPORTS: tuple[_Report, ...] = ("foreground", "background")


class NoReceipt(Exception):
    """The provider may or may not have paid."""


class Worker:
    def __init__(self, build: Build, kubeconfig: str, provider_port: int) -> None:
        self._port = provider_port
        self._is_open = True
        self._stalls = Stalls()
        threading.Thread(target=self._stalls.watch_threads, daemon=True).start()
        self._freeze = threading.Semaphore(0)
        self._hold = threading.Semaphore(0)
        self._held: dict[str, threading.Event] = {}
        self._tries: dict[str, int] = defaultdict(int)
        self._queue: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._connections: list[socket.socket] = []
        connect = partial(kubeffect.Ledger, kubeconfig=kubeconfig, timeout=_LEDGER_PATIENCE_SECONDS)
        ledger = connect(database=os.environ.get(RELAYED_URL))
        # Each of these lists has the foreground's way first.
        self._ways = [self._in_turn(ledger, report) for report in _REPORTS]
        if build is Build.PLAIN_RETRY:
            self._ways = [itertools.repeat(self._unprotected)] * 2
        self._direct: list[Callable[[str], str]] = []
        if (url := os.environ.get(DIRECT_URL)) and build is not Build.PLAIN_RETRY:
            direct = connect(database=url)
            self._direct = [self._protected(direct, report) for report in _REPORTS]

    def _protected(self, ledger: kubeffect.Ledger, report: _Report) -> Callable[[str], str]:
        @ledger.protect("chaos.pay", key="{body.payment}", report=report)
        def pay(body: _Body) -> str:
            return self._execute(self._start(_request(body), report))

        return lambda key: pay({"payment": key})

    def _in_turn(self, ledger: kubeffect.Ledger, report: _Report) -> Iterator[_Way]:
        pay = self._protected(ledger, report)

        @ledger.protect("chaos.pay", key="{body.payment}", report=report)
        async def apay(body: _Body) -> str:
            return await asyncio.to_thread(self._execute, self._start(_request(body), report))

        ways: list[_Way] = [
            lambda key: asyncio.to_thread(pay, key),
            lambda key: apay({"payment": key}),
        ]
        return itertools.cycle(ways)

    async def obey(self) -> None:
        loop, orders = asyncio.get_running_loop(), asyncio.StreamReader()
        loop.set_default_executor(ThreadPoolExecutor(32))
        await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
        async with asyncio.TaskGroup() as payments:

            def retry_soon(key: str) -> None:
                with suppress(RuntimeError):  # The loop has ended.
                    loop.call_soon_threadsafe(retry, key)

            def retry(key: str) -> None:
                if self._is_open:
                    payments.create_task(self._insist(key))

            for _ in range(_DIRECT_THREADS if self._direct else 0):
                threading.Thread(target=self._try_each_once, args=[retry_soon], daemon=True).start()
            async for order in orders:
                match order.decode().split():
                    case ["pay", key] if self._direct and not is_relayed(key):
                        self._queue.put(key)
                    case ["pay", key]:
                        payments.create_task(self._insist(key))
                    case ["skew", seconds]:
                        _skew_clock(float(seconds))
                        log(Step.SKEWED)
                    case ["freeze"]:
                        self._freeze.release()
                    case ["hold"]:
                        self._hold.release()
                    case ["release", key]:
                        self._held[key].set()
            self._is_open = False

    def _try_each_once(self, retry: Callable[[str], object]) -> None:
        while key := self._queue.get():
            try:
                log(Step.ANSWERED, key, detail=self._direct[reports_in_background(key)](key))
            except Exception as error:
                if _is_worth_a_retry(key, error):
                    retry(key)

    async def _insist(self, key: str) -> None:
        pause = 0.0
        while self._is_open:
            try:
                return log(Step.ANSWERED, key, detail=await self._try(key))
            except Exception as error:
                if not _is_worth_a_retry(key, error):
                    return None
            await asyncio.sleep(pause)
            pause = min(4 * pause + 0.005, _LONGEST_PAUSE_SECONDS)
        return None

    def _try(self, key: str) -> Awaitable[str]:
        if self._direct and not is_relayed(key):
            return asyncio.to_thread(self._direct[reports_in_background(key)], key)
        return next(self._ways[reports_in_background(key)])(key)

    async def _unprotected(self, key: str) -> str:
        self._tries[key] += 1
        request = Request(key, self._tries[key], "none", "none")
        return await asyncio.to_thread(self._execute, self._start(request))

    def _start(self, request: Request, report: str = "") -> Request:
        key, attempt = request.key, request.attempt
        # The time first, so that a stall which makes it late is also one that is logged.
        at = true_time()
        if self._stalls.any_within(1):
            log(Step.STALLED, key, attempt)
        log(Step.STARTED, key, attempt, report, at)
        return request

    def _execute(self, request: Request) -> str:
        key, attempt = request.key, request.attempt
        treatment = "ordinary"
        if is_long(key):
            log(_outlast_the_lease(), key, attempt)
        elif self._freeze.acquire(blocking=False):
            log(Step.FROZE, key, attempt)
            signal.raise_signal(signal.SIGSTOP)
            treatment = "spared"  # Another fault could keep this one from paying.
        elif (not self._direct or is_relayed(key)) and self._hold.acquire(blocking=False):
            released = self._held[key] = threading.Event()
            log(Step.HELD, key, attempt)
            released.wait()
        try:
            receipt = self._send(
                f"/payments/{key}/{attempt}/{request.attempt_id}/{request.idempotency_key}/{treatment}"
            )
        except Exception as error:
            is_certain = isinstance(error, kubeffect.NotExecuted)
            log(Step.NOT_EXECUTED if is_certain else Step.RAISED, key, attempt)
            raise
        log(Step.RETURNED, key, attempt)
        return receipt

    def _send(self, path: str) -> str:
        """By hand, since `http.client` would take longer than the call's two writes."""
        try:
            try:
                link = self._connections.pop()
            except IndexError:
                link = socket.create_connection((LOOPBACK, self._port), WORKER_PATIENCE_SECONDS)
            link.sendall(f"POST {path}/{true_time()} HTTP/1.1\r\n\r\n".encode())
            head, _, body = link.recv(4096).partition(b"\r\n\r\n")  # Loopback does not split it.
        except OSError as error:
            raise NoReceipt from error
        if head.startswith(b"HTTP/1.1 429"):
            raise kubeffect.NotExecuted("throttled")
        if not head.startswith(b"HTTP/1.1 200"):
            raise NoReceipt
        self._connections.append(link)
        return str(json.loads(body)["id"])


def _is_worth_a_retry(key: str, error: Exception) -> bool:
    if not isinstance(error, kubeffect.EffectError | kubeffect.NotExecuted | NoReceipt):
        log(Step.CRASHED, key, detail=repr(error)[:300])
        return True
    log(Step.REFUSED, key, detail=(reason := getattr(error, "reason", type(error).__name__)))
    return bool(reason != "Conflict")


def _request(body: _Body) -> Request:
    attempt = kubeffect.current()
    return Request(body["payment"], attempt.number, attempt.id, attempt.idempotency_key)


def _outlast_the_lease() -> Step:
    step = Step.WAITED_AWAKE
    began = last = time.monotonic()
    while last - began < LONG_CALL_SECONDS:
        time.sleep(TICK_SECONDS)
        if (now := time.monotonic()) - last > STALL_SECONDS:
            step = Step.WAITED_STALLED
        last = now
    return step


def _skew_clock(seconds: float) -> None:
    """The library reads no other wall clock, and a test keeps it so."""
    time.time = lambda: true_time() + seconds


def main(build: Build, kubeconfig: str, provider_port: int) -> None:
    if build is Build.UNKNOWN_IS_FAILED:
        mock.patch.object(Frame, "report_of", return_value=Report(Reason.NOT_EXECUTED)).start()
    elif build is Build.NEVER_RENEWS:
        mock.patch.object(Renewer, "start").start()
    elif build is Build.TRUSTS_ITS_CLOCK:
        own_clock = mock.patch.object(ServerClock, "now").start()
        own_clock.side_effect = lambda: datetime.fromtimestamp(time.time(), UTC)
    elif build is Build.SILENT_IS_GONE:
        mock.patch.object(processes, "has_ended", return_value=True).start()
    if DIRECT_URL in os.environ:
        # It then takes the core from nobody as it wakes, which saves a tenth of its time.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        # Its threads take turns anyway, and handing over between cores halves its speed.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {random.choice(cores[:-1] or cores)})
    asyncio.run(Worker(build, kubeconfig, provider_port).obey())


if __name__ == "__main__":
    main(Build(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
