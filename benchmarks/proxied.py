"""Refunds over HTTP: an upstream, a proxy before it, and a client that costs almost nothing."""

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.request import ProxyHandler, build_opener

from kubeffect.local import credentials
from kubeffect.local.daemon import LOOPBACK
from tests.support.http_proxy import HttpProxy

ACTION, KEY = "bench.refund", "refund:{request_id}"
PROTECTED, PASSED = "/v1/refunds", "/v1/quotes"
ARGUMENTS: dict[str, Any] = {"charge": "ch_3Nq8Lk2eZvKYlo2C0x7TgQ1a", "amount": 4200}

DONE = b"\r\nkubeffect-outcome: done\r\n"
REPLAYED = b"\r\nidempotent-replayed: true\r\n"

_ROUTES = [
    {"match": f"POST {PROTECTED}", "action": ACTION, "key": "refund:{body.request_id}"},
    {"match": f"POST {PASSED}", "passThrough": True},
]
_HEAD = (
    "POST {path} HTTP/1.1\r\n"
    f"Host: {LOOPBACK}\r\n"
    "User-Agent: kubeffect-bench\r\n"
    "Accept: application/json\r\n"
    "Authorization: Bearer not-a-real-credential\r\n"
    "Content-Type: application/json\r\n"
    "Content-Length: {length}\r\n\r\n"
)
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_TIMEOUT = 120


class WrongRun(RuntimeError):
    """What was timed is not what was meant, so its figures would be worth nothing."""


class Upstream:
    def __init__(self, port: int, tls_port: int, certificate: Path) -> None:
        self.port, self.tls_port, self.certificate = port, tls_port, certificate
        self.url = f"http://{LOOPBACK}:{port}"
        self.asked: set[str] = set()

    def verify(self) -> None:
        """It has received each name once, however often a client asked for it."""
        with build_opener(ProxyHandler({})).open(f"{self.url}/received") as reply:
            received = Counter[str](json.load(reply))
        for name in sorted(self.asked | received.keys()):
            if received[name] != (name in self.asked):
                raise WrongRun(f"The upstream received {name} {received[name]} times.")


@contextmanager
def upstream() -> Iterator[Upstream]:
    """It is verified at the end."""
    with tempfile.TemporaryDirectory(prefix="kubeffect-bench-") as directory:
        credentials.create(keys := Path(directory, "keys"))
        certificate, key = keys / "apiserver.crt", keys / "apiserver.key"
        with subprocess.Popen(
            [sys.executable, "-m", "benchmarks.upstream", certificate, key],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            assert process.stdout is not None
            port, tls_port = int(process.stdout.readline()), int(process.stdout.readline())
            yield (started := Upstream(port, tls_port, certificate))
            started.verify()


@contextmanager
def proxy(before: Upstream, variables: Mapping[str, str], **settings: object) -> Iterator[Any]:
    """`kubeffect proxy`, which finds its store by `variables`."""
    config = {"upstream": before.url, "callers": ["Authorization"], "routes": _ROUTES, **settings}
    with tempfile.TemporaryDirectory(prefix="kubeffect-bench-") as directory:
        site = SimpleNamespace(directory=Path(directory), environment=os.environ.copy)
        with closing(HttpProxy(site, config, environment=dict(variables))) as started:
            yield started


class Client:
    """One kept connection. A reply must be a 200, with the header lines in `expected`."""

    def __init__(self, to: Upstream, port: int, *expected: bytes, path: str = PROTECTED) -> None:
        self._asked, self._expected, self._path = to.asked, expected, path
        self._port, self._opened = port, ExitStack()

    @cached_property
    def _socket(self) -> socket.socket:
        """Not before its first request, since the proxy closes a connection that brings none."""
        opened = socket.create_connection((LOOPBACK, self._port), _TIMEOUT)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._opened.enter_context(opened)

    def close(self) -> None:
        self._opened.close()

    def post(self, name: str) -> Any:
        self._socket.sendall(self._request(name))
        reply = b""
        while (answer := self._answer(name, reply)) is None:
            reply += _some(self._socket.recv(65536))
        return answer

    async def apost(self, name: str) -> Any:
        """A client that has used this cannot go back to `post`."""
        loop = asyncio.get_running_loop()
        if self._socket.getblocking():
            self._socket.setblocking(False)
        await loop.sock_sendall(self._socket, self._request(name))
        reply = b""
        while (answer := self._answer(name, reply)) is None:
            reply += _some(await loop.sock_recv(self._socket, 65536))
        return answer

    def _request(self, name: str) -> bytes:
        self._asked.add(name)
        body = json.dumps({"request_id": name, **ARGUMENTS})
        return (_HEAD.format(path=self._path, length=len(body)) + body).encode()

    def _answer(self, name: str, reply: bytes) -> Any:
        """None until it is whole."""
        head, gap, body = reply.partition(b"\r\n\r\n")
        length = _LENGTH.search(head)
        if not gap or (length and len(body) < int(length[1])):
            return None
        lines = head.lower() + b"\r\n"
        is_right = (
            lines.startswith(b"http/1.1 200 ")
            and all(line in lines for line in self._expected)
            and (REPLAYED in self._expected or REPLAYED not in lines)
        )
        if not (is_right and length and (answer := json.loads(body))["id"] == f"re_{name}"):
            raise WrongRun(f"The reply to {name} was:\n{reply.decode(errors='replace')}")
        return answer


def _some(data: bytes) -> bytes:
    if not data:
        raise WrongRun("A connection was closed before its reply was whole.")
    return data
