"""A provider on loopback, and ways to run a verifier against it."""

import json
import os
import ssl
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from kubeffect.api.observation import MAX_OBSERVATION_BYTES, Binding
from kubeffect.api.verifier import SecretKeyRef, VerifierSpec
from kubeffect.concurrency import ticks
from kubeffect.core.verification.verdicts import pack, unpack
from kubeffect_verifiers.sources import observe

# In every credential and record, so that one look shows whether any of them leaked.
PRIVATE = "s3cr3t"
TOKEN = f"token-{PRIVATE}"

BINDING = Binding(
    action="stripe.refund",
    key="refund:req_1",
    attempt_id="attempt-1",
    idempotency_key="idem-1",
    arguments={"payment_id": "txn_1", "amount": 5000, "order": {"id": 7}},
    facts={"region": "eu"},
)
CRITERIA = {
    "select": "record.key == idempotencyKey",
    "match": "record.amount == args.amount",
    "pending": "record.status == 'pending'",
    "result": "{'id': record.id}",
}
FAST = {"maxRequestsPerSecond": 10_000}


def refund(**changes):
    record = {"id": "re_1", "key": "idem-1", "amount": 5000, "status": "done", "card": PRIVATE}
    return record | changes


def from_secret(key):
    return {"secretKeyRef": {"name": "pay", "key": key}}


def secret_variables(**values):
    return {SecretKeyRef(name="pay", key=key).variable: value for key, value in values.items()}


def http_spec(url, timeout="2m", **fields):
    authorization = {
        "name": "Authorization",
        "prefix": "Bearer ",
        "valueFrom": from_secret("token"),
    }
    reading = {"url": url, "headers": [authorization], "records": "body.data", "complete": "true"}
    given = reading | CRITERIA | fields
    http = {name: value for name, value in given.items() if value is not None}
    return {"strength": "IndependentSystem", "timeout": timeout, "http": http}


def bindings_for(count):
    """Each has its number in its payment_id and its idempotency key."""
    return [
        BINDING.replace(
            attempt_id=f"attempt-{n}",
            idempotency_key=f"idem-{n}",
            arguments={"payment_id": str(n), "amount": 5000},
        )
        for n in range(count)
    ]


def run_program(directory: Path, spec, binding=BINDING):
    return _only_answer(run_job(directory, spec, [binding]))


def run_job(directory: Path, spec, bindings, wrapper=()):
    """Runs the real command, as its pod would."""
    (directory / "bindings").write_text(json.dumps([binding.to_dict() for binding in bindings]))
    (directory / "verifier").write_text(json.dumps(spec))
    names = ("bindings", "verifier", "output")
    files = {f"KUBEFFECT_{name.upper()}": str(directory / name) for name in names}
    command = [*wrapper, Path(sys.executable).with_name("kubeffect-verifier")]
    done = subprocess.run(command, env=os.environ | files, capture_output=True, timeout=170)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    return _received((directory / "output").read_bytes(), bindings)


def run_here(spec, binding=BINDING):
    """The same check, without the cost of starting a process."""
    return _only_answer(run_job_here(spec, [binding]))


def run_job_here(spec, bindings):
    verdicts = observe(VerifierSpec.model_validate(spec), bindings)
    return _received(pack(verdicts, is_alone=len(bindings) == 1), bindings)


def observed(verdicts):
    return {check: answer.observed.value for check, answer in verdicts.answers.items()}


def _received(message, bindings):
    assert len(message) <= MAX_OBSERVATION_BYTES
    verdicts = unpack(message.decode(), bindings)
    assert PRIVATE not in repr(verdicts)
    return verdicts


def _only_answer(verdicts):
    (answer,) = verdicts.answers.values()
    return answer.to_dict()


@dataclass
class Reply:
    """Bytes are sent with their length, and chunks until they end or the reader leaves."""

    content: bytes | Iterable[bytes]
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def json_reply(document, status=200, **headers):
    return Reply(json.dumps(document).encode(), status, headers)


def page(*records, **more):
    return json_reply({"data": records, **more})


def spec_for(provider, **fields):
    """It asks for each of `bindings_for` under its number."""
    return http_spec(provider.url + "/{payment_id}", **fields) | FAST


def number(request):
    return int(request.target[1:].partition("?")[0])


def found(request):
    return page(refund(id=f"re_{number(request)}", key=f"idem-{number(request)}"))


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    port: int
    at: float = field(default_factory=ticks)


class Provider(ThreadingHTTPServer):
    """Gives its replies in order, and keeps what it received.

    A function in their place answers every request, over connections that stay open.
    """

    request_queue_size = 64

    def __init__(self, replies, tls: ssl.SSLContext | None = None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.replies = list(replies)
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    @property
    def targets(self):
        return [request.target for request in self.requests]

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        self.server.requests.append(request)
        replies = self.server.replies
        reply = replies[0](request) if callable(replies[0]) else replies.pop(0)
        if reply is None:
            self.close_connection = True
            return
        whole = isinstance(reply.content, bytes)
        if whole and replies and callable(replies[0]):
            self.protocol_version, self.close_connection = "HTTP/1.1", False
        else:
            self.close_connection = True
        length = {"Content-Length": str(len(reply.content))} if whole else {}
        self.send_response(reply.status)
        for name, value in (length | reply.headers).items():
            self.send_header(name, value)
        with suppress(OSError):
            self.end_headers()
            for chunk in [reply.content] if whole else reply.content:
                self.wfile.write(chunk)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass
