"""Many doubts at once, and what it costs an operator to settle them."""

import hashlib
import json
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

import kubeffect
from benchmarks.filling import store_copies, wait_for
from benchmarks.processes import logged, megabytes, operator
from benchmarks.rig import Rig, rig
from kubeffect.api.base import API_VERSION, Json
from kubeffect.api.effect import State
from kubeffect.local.cluster import VERIFIER_IMAGE
from kubeffect.local.daemon import LOOPBACK
from kubeffect.store.kubernetes.client import Client, path_of
from kubeffect.store.kubernetes.store import KubernetesStore
from kubeffect.store.protocol import EffectQuery

_ACTION, _AMOUNT = "bench.refund", 5000
_JOBS, _PODS = path_of("/apis/batch/v1", "default", "jobs"), path_of("/api/v1", "default", "pods")
_EVENTS = path_of("/api/v1", "default", "events")
# One verifier may then have five Jobs at once.
_FLAGS = (f"--verifier-image={VERIFIER_IMAGE}", "--max-jobs-per-namespace=9")


@dataclass(frozen=True)
class Cost:
    count: int
    seconds: float
    """From when all are due to the last verdict."""
    jobs: int
    writes: int
    reads: int
    megabytes: float

    @property
    def rate(self) -> float:
        return self.count / self.seconds


def settle(count: int, *, is_shared: bool = True, before_start: bool = False) -> Cost:
    """Without `is_shared`, the same program runs as a `pod` verifier, with a Job for each check.

    The clock starts when a policy makes them all due. Requests are counted from the first doubt.
    """
    with rig() as bench, _provider() as url:
        store = KubernetesStore(Client.connect(bench.cluster.kubeconfig))
        _apply(bench, "EffectVerifier", _verifier(url, is_shared))
        _apply(bench, "EffectPolicy", _policy("OnRequest"))
        if before_start:
            store_copies(bench.cluster, real_doubt(bench), count - 1)
        with operator(bench.cluster, *_FLAGS) as running:
            before = _requests(store.client)
            if not before_start:
                store_copies(bench.cluster, real_doubt(bench), count - 1, batch=1)
            _await_events(store.client, "OutcomeUnknown", count)
            _apply(bench, "EffectPolicy", _policy("OnDoubt"))
            began = time.perf_counter()
            wait_for(
                "the verdicts", lambda: logged(running, "Present") >= count, 0.1 + count / 10_000
            )
            seconds = time.perf_counter() - began
            _await_events(store.client, "Settled", count)
            jobs = _delete_jobs(store.client)
            made = _requests(store.client) - before
            peak = megabytes(running.pid, "VmHWM")
        settled = store.effects(EffectQuery("default", states=[State.COMMITTED]))
        assert sum(1 for _ in settled) == count
    reads = made.pop("GET", 0) + made.pop("LIST", 0) + made.pop("WATCH", 0)
    return Cost(count, seconds, jobs, made.total(), reads, peak)


def _verifier(url: str, is_shared: bool) -> Json:
    # At the default rate, the cap would be what is measured.
    common = {"strength": "IndependentSystem", "maxRequestsPerSecond": 10_000}
    http = {
        "url": f"{url}/refunds?key={{key}}",
        "records": "body.data",
        "match": "record.amount == args.amount",
        "result": "{'id': record.id}",
    }
    built_in: Json = common | {"http": http}
    command = [sys.executable, "-P", str(Path(__file__).with_name("one_check.py"))]
    pod = {"image": VERIFIER_IMAGE, "command": command, "args": [json.dumps(built_in)]}
    return built_in if is_shared else common | {"pod": pod}


def _policy(when: str) -> Json:
    verification = {"verifier": "bench", "when": when, "schedule": ["1s"]}
    return {"actions": [_ACTION], "record": ["amount"], "verification": verification}


def _apply(bench: Rig, kind: str, spec: Json) -> None:
    body = {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "bench"}, "spec": spec}
    bench.kubectl("apply -f -", json.dumps(body))


def real_doubt(bench: Rig) -> Json:
    """To copy."""

    def refund(amount: int) -> None:
        raise ConnectionResetError

    ledger = kubeffect.Ledger(kubeconfig=bench.worker)
    with suppress(ConnectionResetError):
        ledger.call(_ACTION, refund, key="refund", args=[_AMOUNT])
    record = ledger.get("refund")
    assert record is not None
    return record.resource


def _await_events(client: Client, reason: str, count: int) -> None:
    def have_come() -> bool:
        return sum(1 for _ in client.items(_EVENTS, {"fieldSelector": f"reason={reason}"})) >= count

    wait_for("the Events", have_come, 1 + count / 2000)


def _delete_jobs(client: Client) -> int:
    """As their expiry would, so that its writes are counted too."""
    jobs = [job["metadata"]["name"] for job in client.items(_JOBS)]
    for name in jobs:
        wait_for("a Job", lambda: _is_over(client.request("GET", f"{_JOBS}/{name}")))  # noqa: B023
        client.request("DELETE", f"{_JOBS}/{name}", {"propagationPolicy": "Foreground"})
    wait_for("the pods to go", lambda: not any(client.items(_PODS)), 1)
    return len(jobs)


def _is_over(job: Json) -> bool:
    return "ttlSecondsAfterFinished" in job["spec"] and "completionTime" in job["status"]


def _requests(client: Client) -> Counter[str]:
    """By verb: all that the API server has answered for any resource, whoever asked."""
    lines = client.send("GET", "/metrics", timeout=60).decode().splitlines()
    counters = "\n".join(line for line in lines if line.startswith("apiserver_request_total"))
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(counters):
        for sample in family.samples:
            counts[sample.labels["verb"]] += int(sample.value) if sample.labels["resource"] else 0
    return counts


class _Refunds(BaseHTTPRequestHandler):
    """Has a refund for every key, with an id as hard to compress as a real one."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        digest = hashlib.sha256(self.path.encode()).hexdigest()
        body = json.dumps({"data": [{"id": f"re_{digest[:24]}", "amount": _AMOUNT}]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        """It would drown the figures."""


class _Provider(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def _provider() -> Iterator[str]:
    with _Provider((LOOPBACK, 0), _Refunds) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()
