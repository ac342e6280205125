"""urllib3, set up to send each request once and to bound its whole reply."""

import http.client
import io
import os
import queue
import socket
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import urllib3
from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPHeaderDict
from urllib3.exceptions import ConnectTimeoutError, HTTPError

from kubeffect.concurrency import green_library, reraise_if_from_signal, ticks
from kubeffect.store.errors import Unavailable, Unreachable
from kubeffect.store.kubernetes.config import ClientConfig

T = TypeVar("T")

_MAX_LIST_BYTES = 1 << 30
# The API server takes no object above 3 MiB, which escapes can make six times as long.
_MAX_OBJECT_BYTES = 1 << 25
_CHUNK_BYTES = 1 << 16
_MAX_IDLE = 32
_PROBES = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
# Without probes, a connection whose peer vanished looks fine until it is needed.
SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, option), value)
        for option, value in _PROBES.items()
        if hasattr(socket, option)
    ),
]


class ApiTransport:
    """Raises `Unavailable` for whatever keeps a reply from being whole."""

    def __init__(self, config: ClientConfig, last: "ApiTransport | None" = None) -> None:
        self.config = config
        self._pool: HTTPConnectionPool
        self._streams: HTTPConnectionPool
        # A connection outlives a token, but not the certificate that it was opened with.
        if last and last.config.tls is config.tls:
            self._pool, self._streams = last._pool, last._streams
        else:
            self._pool = _pool(config, _BoundedResponse)
            self._streams = _pool(config, _FinalResponse)
        is_forwarded = self._pool.proxy is not None and config.server.startswith("http:")
        self._prefix = config.server if is_forwarded else quote(urlsplit(config.server).path, "/%:")
        self._headers = cache(partial(_headers, config))

    def send(
        self, method: str, path: str, body: bytes | None, content_type: str, timeout: float
    ) -> tuple[BaseHTTPResponse, bytes]:
        def exchange() -> tuple[BaseHTTPResponse, bytes]:
            response = self._open(self._pool, method, path, timeout, body, content_type)
            try:
                # In pieces, or memory would be set aside for any length that the reply states.
                reply = io.BytesIO()  # A join would hold it twice.
                reply.writelines(iter(partial(response.read, _CHUNK_BYTES), b""))
                return response, reply.getvalue()
            finally:
                response.close()
                response.__class__ = _ClosedResponse

        return self._guarded(exchange)

    def stream(self, path: str, timeout: float) -> BaseHTTPResponse:
        """Here `timeout` bounds each silence. The caller closes the response."""
        return self._guarded(lambda: self._open(self._streams, "GET", path, timeout))

    def read_some(self, response: BaseHTTPResponse) -> bytes:
        return self._guarded(lambda: response.read1(_CHUNK_BYTES))

    def _open(
        self,
        pool: HTTPConnectionPool,
        method: str,
        path: str,
        timeout: float,
        body: bytes | None = None,
        content_type: str | None = None,
    ) -> BaseHTTPResponse:
        return pool.urlopen(
            method,
            self._prefix + path,
            body,
            self._headers(None if body is None else content_type),
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(total=timeout),
            preload_content=False,
            decode_content=False,
        )

    def _guarded(self, work: Callable[[], T]) -> T:
        handled = sys.exception()
        try:
            return work()
        except (HTTPError, OSError, http.client.HTTPException) as error:
            causes = list(_causes(error, handled))
        # urllib3 wraps a handler's TimeoutError as it does a socket's, and copies its traceback.
        for cause in reversed(causes):
            reraise_if_from_signal(cause)
        # The text of any other error may quote the reply.
        inner = causes[-1]
        why = str(inner) if isinstance(inner, OSError) else "the reply was cut short, or not HTTP"
        is_unconnected = any(isinstance(cause, ConnectTimeoutError) for cause in causes)
        proxy = f", through the proxy {self.config.proxy.url}," if self.config.proxy else ""
        raise (Unreachable if is_unconnected else Unavailable)(
            f"the API server at {self.config.server}{proxy} did not answer ({why})"
        )


def _causes(error: BaseException | None, handled: BaseException | None) -> Iterator[BaseException]:
    """From the outermost, without the one that the caller was already handling."""
    while error is not None and error is not handled:
        yield error
        error = error.__cause__ or error.__context__


def _headers(config: ClientConfig, content_type: str | None) -> HTTPHeaderDict:
    headers = HTTPHeaderDict({"User-Agent": "kubeffect"})
    for name, value in config.headers:
        headers.add(name, value.encode().decode("latin-1"))  # So that UTF-8 is what is sent.
    if content_type:
        headers["Content-Type"] = content_type
    return headers


def _pool(config: ClientConfig, response: type[http.client.HTTPResponse]) -> HTTPConnectionPool:
    options: dict[str, Any] = {
        "retries": urllib3.Retry(False),
        "socket_options": SOCKET_OPTIONS,
        "ssl_context": config.tls,
        "server_hostname": config.server_name,
    }
    manager: urllib3.PoolManager
    if (proxy := config.proxy) is None:
        manager = urllib3.PoolManager(**options)
    elif proxy.is_socks:
        from urllib3.contrib.socks import SOCKSProxyManager

        manager = SOCKSProxyManager(proxy.url, proxy.user, proxy.password, **options)
    else:
        # kubectl too checks a proxy's certificate against the cluster's authority.
        manager = urllib3.ProxyManager(
            proxy.url, proxy_headers=proxy.headers, proxy_ssl_context=config.tls, **options
        )
    kinds = manager.pool_classes_by_scheme
    manager.pool_classes_by_scheme = {name: _adapted(kinds[name], response) for name in kinds}
    return manager.connection_from_url(config.server)


@cache
def _adapted(pool: Any, response: type[http.client.HTTPResponse]) -> Any:
    class AdaptedConnection(pool.ConnectionCls):  # type: ignore[misc]
        response_class = response

        def connect(self) -> None:
            super().connect()
            self.is_verified = True  # Or urllib3 warns of what the kubeconfig asked for.

        def request(self, *args: Any, **kwargs: Any) -> None:
            """The head and the body in one write, so that the server is woken once."""
            parts: list[bytes] = []
            self.send = parts.append
            try:
                super().request(*args, **kwargs)
            finally:
                del self.send
            super().send(b"".join(parts))

    members = {"ConnectionCls": AdaptedConnection, "QueueCls": _IdleConnections}
    return type(pool.__name__, (pool,), members)


class _IdleConnections:
    """In place of urllib3's queue, whose lock a fork or a signal's exception can leave held."""

    def __init__(self, _: int) -> None:
        self._stacks: defaultdict[tuple[int, int], deque[Any]] = defaultdict(deque)

    def _own(self) -> deque[Any]:
        # A socket belongs to one process, and a green one to one thread of it.
        return self._stacks[os.getpid(), threading.get_native_id() if green_library() else 0]

    def get(self, block: bool = False, timeout: float | None = None) -> Any:
        try:
            return self._own().pop()
        except IndexError:
            raise queue.Empty from None

    def put(self, connection: Any, block: bool = False) -> None:
        if connection is None:
            return
        if len(stack := self._own()) < _MAX_IDLE:
            stack.append(connection)
        else:
            connection.close()


class _ClosedResponse(urllib3.HTTPResponse):
    """Its finalizer runs no Python, where the exception of a signal handler would be dropped."""

    closed = True


class _FinalResponse(http.client.HTTPResponse):
    def begin(self) -> None:
        """http.client takes a 103 for the reply, and leaves the real one to the next request."""
        super().begin()
        while self.status < 200:
            self.headers = None  # type: ignore[assignment]
            super().begin()


class _BoundedResponse(_FinalResponse):
    def __init__(self, sock: socket.socket, debuglevel: int = 0, method: str | None = None) -> None:
        super().__init__(sock, debuglevel, method)
        limit = _MAX_LIST_BYTES if method in ("GET", "DELETE") else _MAX_OBJECT_BYTES
        self.fp = io.BufferedReader(_BoundedReader(sock, self.fp.detach(), limit))


class _BoundedReader(io.RawIOBase):
    """Makes the socket's timeout, which starts again with each byte, that of the whole reply."""

    def __init__(self, sock: socket.socket, raw: io.RawIOBase, limit: int) -> None:
        self._limit = limit
        self._raw = raw
        self._socket = sock
        self._end = ticks() + (sock.gettimeout() or 0)
        self._received = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._end - ticks()) <= 0:
            raise TimeoutError("timed out")
        self._socket.settimeout(left)
        count = self._raw.readinto(buffer) or 0
        self._received += count
        if self._received > self._limit:
            raise ConnectionError(f"the reply was longer than {self._limit:,} bytes")
        return count

    def close(self) -> None:
        super().close()
        self._raw.close()
