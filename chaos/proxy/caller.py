"""A plain HTTP client that retries each payment, with a new Idempotency-Key at every try.

It imports nothing of kubeffect. It reads orders from stdin and logs to stdout, as a worker does.
"""

import http.client
import json
import os
import queue
import random
import sys
import threading
import time
import uuid
from dataclasses import astuple

from chaos.logs import NO_RECEIPT, Step, Told, log, true_time
from chaos.payments import may_time_out

# Shorter than a long call or a freeze, so that it also hangs up by itself.
_PATIENCE_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 0.5
_AVOIDED_SECONDS = 3


class Caller:
    def __init__(self, host: str, ports: list[int]) -> None:
        self._host = host
        self._idle = {port: queue.SimpleQueue[http.client.HTTPConnection]() for port in ports}
        self._avoided_until = dict.fromkeys(ports, 0.0)
        self._is_dismissed = threading.Event()

    def obey(self) -> None:
        for order in sys.stdin:
            _, key = order.split()
            threading.Thread(target=self._insist, args=[key]).start()
        self._is_dismissed.set()

    def _insist(self, key: str) -> None:
        pause = 0.0
        while not self._is_dismissed.is_set():
            told = self._try(key)
            os.write(1, json.dumps([Told.__name__, *astuple(told)]).encode() + b"\n")
            if told.is_success:
                return log(Step.ANSWERED, key, detail=_receipt(told))
            log(Step.REFUSED, key, detail=told.reason or f"HTTP {told.status}")
            if told.reason == "Conflict":
                return None
            time.sleep(pause)
            pause = min(4 * pause + 0.02, _LONGEST_PAUSE_SECONDS)
        return None

    def _try(self, key: str) -> Told:
        try_id, asked_at = str(uuid.uuid4()), true_time()
        headers = {
            "Authorization": "Bearer chaos-api-key",
            "Content-Type": "application/json",
            "Idempotency-Key": try_id,
            # The provider sees these two, and the relay sees the context in the claim.
            "Chaos-Try": try_id,
            "Chaos-Caller": str(os.getpid()),
            "Kubeffect-Context": json.dumps({"try": try_id}),
        }
        path = "/hurried-payments" if may_time_out(key) else "/payments"
        healthy = [port for port, until in self._avoided_until.items() if until < asked_at]
        port = random.choice(healthy or list(self._idle))
        try:
            link = self._idle[port].get_nowait()
        except queue.Empty:
            link = http.client.HTTPConnection(self._host, port, timeout=_PATIENCE_SECONDS)
        try:
            link.request("POST", path, json.dumps({"payment": key}).encode(), headers)
            reply = link.getresponse()
            body = reply.read().decode(errors="replace")
        except (OSError, http.client.HTTPException):
            link.close()
            self._avoided_until[port] = true_time() + _AVOIDED_SECONDS
            return Told(key, try_id, asked_at, true_time())
        self._idle[port].put(link)
        is_problem = reply.getheader("Content-Type") == "application/problem+json"
        problem = json.loads(body) if is_problem else {}
        return Told(
            *(key, try_id, asked_at, true_time(), reply.status),
            outcome=reply.getheader("Kubeffect-Outcome", ""),
            is_replayed=reply.getheader("Idempotent-Replayed") == "true",
            body="" if is_problem else body[:300],
            problem=problem.get("type", "").rpartition("/")[2],
            reason=problem.get("reason", ""),
        )


def _receipt(told: Told) -> str:
    """The provider's reply is an object. A verifier, a webhook or a person gives the bare id."""
    if told.status == http.client.ALREADY_REPORTED:
        return NO_RECEIPT
    try:
        said = json.loads(told.body)
        return str(said if isinstance(said, str) else said["id"])
    except (ValueError, TypeError, KeyError):
        return told.body


if __name__ == "__main__":
    Caller(sys.argv[1], [int(port) for port in sys.argv[2:]]).obey()
