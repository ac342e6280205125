"""A long queue and a short one, each in an inbox of its own."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import httpx2

from benchmarks.filling import wait_for
from benchmarks.findings import Figure, Findings, ratio, spreads
from benchmarks.processes import megabytes
from benchmarks.rig import Rig
from benchmarks.timing import Subject, interleave
from tests.support.inbox import InboxProcess

MANY, FEW = 10_000, 100
_ROUNDS = 200


class Queue(NamedTuple):
    doubts: int
    bench: Rig
    variables: Mapping[str, str] = {}


def sizes(share: float) -> tuple[int, int]:
    return max(round(share * MANY), 2 * FEW), FEW


def compare(long: Queue, short: Queue, share: float) -> Findings:
    found, queues = Findings(), (long, short)
    with ExitStack() as stack:
        inboxes = [stack.enter_context(_inbox(queue)) for queue in queues]
        firsts = [_first(client, q.doubts) for (client, _), q in zip(inboxes, queues, strict=True)]
        for what, path, target in (("the queue", "/", 2), ("a search", "/?q=refund", None)):
            subjects = {
                f"{what} with {queue.doubts:,}": _opening(client, path, queue.doubts)
                for (client, _), queue in zip(inboxes, queues, strict=True)
            }
            samples = interleave(subjects, max(5, round(min(share, 1) * _ROUNDS)))
            found.spreads += spreads(samples)
            found.figures.append(ratio(samples, *subjects, at_most=target))
        peak = megabytes(inboxes[0][1], "VmHWM")
    for queue, seconds in zip(queues, firsts, strict=True):
        label = f"the first look after a start, with {queue.doubts:,}"
        found.figures.append(Figure(label=label, value=seconds, unit="s"))
    label = f"the inbox's peak memory with {long.doubts:,}"
    found.figures.append(Figure(label=label, value=peak, unit="MB"))
    return found


@contextmanager
def _inbox(queue: Queue) -> Iterator[tuple[httpx2.Client, int]]:
    """As a resolver, whose queue has a box on each row."""
    bench = queue.bench
    bench.kubectl("create serviceaccount support")
    account = "--serviceaccount default:support"
    bench.kubectl(f"create rolebinding support --clusterrole kubeffect-resolver {account}")
    directory, plane = bench.cluster.directory, bench.cluster.control_plane
    kubeconfig = plane.kubeconfig_for("default", "support", directory / "support.kubeconfig")
    environment = {**os.environ, "KUBECONFIG": str(kubeconfig), **queue.variables}
    with (
        closing(InboxProcess(environment, directory / "inbox.log", "-n", "default")) as inbox,
        httpx2.Client(base_url=inbox.url, trust_env=False, timeout=60) as client,
    ):
        client.get(inbox.link)
        yield client, inbox.process.pid


def _shows(client: httpx2.Client, path: str, doubts: int) -> bool:
    return f"1 to 50 of {doubts:,}<" in client.get(path).raise_for_status().text


def _first(client: httpx2.Client, doubts: int) -> float:
    began = time.perf_counter()
    wait_for("the queue", lambda: _shows(client, "/", doubts), pause=0)
    return time.perf_counter() - began


def _opening(client: httpx2.Client, path: str, doubts: int) -> Subject:
    def open_it(_: str) -> None:
        if not _shows(client, path, doubts):
            raise RuntimeError("The page left out a doubt.")

    return open_it
