"""The proxy: calls a second with 200 requests open, beside the library."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import kubeffect
from benchmarks import proxied
from benchmarks.database import NAMESPACE
from benchmarks.findings import Figure, Findings, percentile, ratio, spreads
from benchmarks.processes import megabytes
from benchmarks.proxied import ACTION, ARGUMENTS, DONE, KEY, Client
from benchmarks.rig import rig
from benchmarks.timing import Own, Subject, interleave

PROXY, TASKS, THREADS = "through the proxy", "the library in tasks", "the library in threads"

_OPEN, _CALLS_EACH, _ROUNDS = 200, 5, 10

Caller = Callable[[str], Awaitable[object]]


def measure(share: float) -> Findings:
    calls = _OPEN * max(1, round(min(share, 1) * _CALLS_EACH))
    with ExitStack() as stack:
        bench, upstream = stack.enter_context(rig()), stack.enter_context(proxied.upstream())
        cluster = {"KUBECONFIG": str(bench.worker), "KUBEFFECT_NAMESPACE": NAMESPACE}
        proxy = stack.enter_context(proxied.proxy(upstream, cluster))
        ledger, at_rest = kubeffect.Ledger(kubeconfig=bench.worker), megabytes(proxy.process.pid)
        runner = stack.enter_context(asyncio.Runner())
        pool = stack.enter_context(ThreadPoolExecutor(_OPEN))

        def clients(port: int, *expected: bytes) -> list[Client]:
            made = (Client(upstream, port, *expected) for _ in range(_OPEN))
            return [stack.enter_context(closing(client)) for client in made]

        def in_threads(names: Iterator[str]) -> None:
            list(pool.map(lambda call: [call(name) for name in names], blocking))

        through = [client.apost for client in clients(proxy.port, DONE)]
        awaited = [_async_call(ledger, client) for client in clients(upstream.port)]
        blocking = [_call(ledger, client) for client in clients(upstream.port)]
        subjects = {
            PROXY: _rate(calls, lambda names: runner.run(_in_tasks(through, names))),
            TASKS: _rate(calls, lambda names: runner.run(_in_tasks(awaited, names))),
            THREADS: _rate(calls, in_threads),
        }
        samples = interleave(subjects, max(1, round(share * _ROUNDS)))
        peak = megabytes(proxy.process.pid, "VmHWM")
    slower, faster = sorted((TASKS, THREADS), key=lambda label: percentile(samples[label], 50))
    figures = [
        ratio(samples, PROXY, faster, at_least=0.7),
        ratio(samples, PROXY, slower),
        Figure(label="the proxy's memory at its start", value=at_rest, unit="MB"),
        Figure(label="the proxy's peak memory", value=peak, unit="MB", at_most=150),
    ]
    return Findings(spreads=spreads(samples, "calls/s"), figures=figures)


def _call(ledger: kubeffect.Ledger, client: Client) -> Subject:
    @ledger.protect(ACTION, key=KEY)
    def call(request_id: str, charge: str, amount: int) -> Any:
        return client.post(request_id)

    return lambda name: call(name, **ARGUMENTS)


def _async_call(ledger: kubeffect.Ledger, client: Client) -> Caller:
    @ledger.protect(ACTION, key=KEY)
    async def call(request_id: str, charge: str, amount: int) -> Any:
        return await client.apost(request_id)

    return lambda name: call(name, **ARGUMENTS)


async def _in_tasks(callers: Sequence[Caller], names: Iterator[str]) -> None:
    async def work(call: Caller) -> None:
        for name in names:
            await call(name)

    await asyncio.gather(*map(work, callers))


def _rate(calls: int, run: Callable[[Iterator[str]], object]) -> Subject:
    def calls_a_second(burst: str) -> Own:
        # One list for all callers, so that each is busy until it is empty.
        names = iter([f"{burst}-{number}" for number in range(calls)])
        start = time.perf_counter()
        run(names)
        return Own(calls / (time.perf_counter() - start))

    return calls_a_second
