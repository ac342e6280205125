"""`kubeffect proxy` as a process, and an upstream that keeps every request that reaches it."""

import http.client
import json
import re
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import closing
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.support.waiting import eventually


@dataclass
class Received:
    method: str
    target: str
    headers: Message
    body: bytes

    def mentions(self, text):
        return text in self.target or text.encode() in self.body


@dataclass
class Answer:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def outcome(self):
        return self.headers["Kubeffect-Outcome"]

    @property
    def problem(self):
        """The end of its type, if the proxy answered by itself."""
        is_ours = self.headers["Content-Type"] == "application/problem+json"
        return self.json["type"].rpartition("/")[2] if is_ours else None


class Upstream(ThreadingHTTPServer):
    """It answers 201, unless `scripts` has a function for some text in the request.

    Such a function is given the handler. It may call `reply`, write to `wfile`, or just return,
    which drops the connection.
    """

    request_queue_size = 512
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received = []
        self.scripts = {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def about(self, text):
        return [each for each in self.received if each.mentions(text)]

    def handle_error(self, *_):
        """The proxy is killed on purpose."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        # Not `path`, from which the base class takes a second slash.
        self.received = Received(self.command, self.requestline.split()[1], self.headers, body)
        self.server.received.append(self.received)
        self.close_connection = True
        scripts = [*self.server.scripts.items()]
        script = next((each for text, each in scripts if self.received.mentions(text)), None)
        (script or _Handler.reply)(self)

    def reply(self, status=201, body=None, headers=None):
        body = json.dumps({"id": f"re_{secrets.token_hex(4)}"}).encode() if body is None else body
        self.send_response(status)
        own = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (own | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)
        self.close_connection = self.headers["Connection"] == "close"

    def log_message(self, *_):
        pass


class HttpProxy:
    """It runs under the role `executor`. `config` is the file, as data."""

    def __init__(self, space, config, *flags, environment=None):
        name = space.directory / f"proxy-{secrets.token_hex(4)}"
        self.file, self._log = name.with_suffix(".yaml"), name.with_suffix(".log")
        self.file.write_text(yaml.safe_dump(config))
        command = ["proxy", "--config", self.file, "--listen", "0", *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "kubeffect", *command],
                env=space.environment() | (environment or {}),
                stdout=log,
                stderr=log,
            )
        eventually(lambda: "Listening on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"Listening on \S+:(\d+),", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self._log.read_text()

    def request(self, method, target, body=None, headers=None):
        """Once, with the target as it is spelled. A body that is not bytes goes as JSON."""
        if not isinstance(body, bytes | None):
            body = json.dumps(body).encode()
            headers = {"Content-Type": "application/json"} | (headers or {})
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as client:
            client.request(method, target, body, headers or {})
            reply = client.getresponse()
            return Answer(reply.status, reply.headers, reply.read())

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=120)

    def close(self):
        self.process.kill()
        self.process.wait()
