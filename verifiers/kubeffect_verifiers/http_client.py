"""HTTP for a Job's checks: shared connections, paced requests and whole replies."""

import re
import ssl
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import httpx
from pydantic import JsonValue

from kubeffect.core.verification.judge import ReadError
from kubeffect_verifiers.documents import gunzip
from kubeffect_verifiers.job import Concurrency
from kubeffect_verifiers.pool import Pool
from kubeffect_verifiers.reading import Reading
from kubeffect_verifiers.retry_after import pause_asked_by
from kubeffect_verifiers.throttle import Throttled

CONCURRENCY = Concurrency(usual=8, most=32)

_DEFAULT_HEADERS = {
    "Accept": "application/json",
    "Accept-Encoding": "gzip",
    # A cached "not found" may be older than the effect.
    "Cache-Control": "no-cache",
    "User-Agent": "kubeffect-verifier",
}

# httpx's own parser misses `rel="next last"` and a URL with a semicolon, and so would miss a page.
_LINK = re.compile(r'<([^>]*)>((?:"[^"]*"|[^<"])*)')
_RELATION = re.compile(r';\s*rel\s*=\s*("[^"]*"|[^\s;,]*)', re.IGNORECASE)


@dataclass(frozen=True)
class Reply:
    found: bool
    body: JsonValue
    next_link: str | None
    status: int
    headers: Mapping[str, str]


def page_numbers(max_pages: int) -> Iterator[int]:
    """For a loop that must leave at the last page."""
    yield from range(1, max_pages + 1)
    raise ReadError(f"there are more pages than maxPages, {max_pages}")


class Server:
    """What the checks of one Job share."""

    def __init__(
        self,
        tls: ssl.SSLContext,
        headers: Sequence[tuple[str, str]],
        *,
        sign: Callable[[httpx.Request], None] | None = None,
        route: Callable[[], httpx.BaseTransport] | None = None,
    ) -> None:
        self.headers = httpx.Headers(_DEFAULT_HEADERS)
        self.headers.update(list(headers))
        self.sign = sign
        self.pool = Pool(route or partial(_Connection, verify=tls, trust_env=False))


class _Connection(httpx.HTTPTransport):
    """With one user at a time, it has at most one socket."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        # httpcore would take bytes that came after the last reply for the next check's reply.
        opened: list[Any] = self._pool.connections
        if any(each.is_idle() and each._connection._h11_state.trailing_data[0] for each in opened):
            self.close()
        return super().handle_request(request)


class Session:
    """One check's requests. Its cookies are its own."""

    def __init__(self, server: Server, reading: Reading) -> None:
        self._server = server
        self._reading = reading
        self._cookies = httpx.Cookies()
        self.memory = reading.memory

    def fetch(self, url: httpx.URL, body: JsonValue, absent_statuses: Container[int]) -> Reply:
        method = "GET" if body is None else "POST"
        response, data = self.exchange(method, url, absent_statuses, body=body)
        status, found = response.status_code, response.status_code not in absent_statuses
        content = self.memory.parse(data) if data or found else None
        return Reply(found, content, _next_link(response), status, dict(response.headers))

    def exchange(
        self,
        method: str,
        url: httpx.URL | str,
        absent_statuses: Container[int],
        *,
        headers: Mapping[str, str] | None = None,
        body: JsonValue = None,
    ) -> tuple[httpx.Response, bytes]:
        """A whole reply that is a success, or that has one of these statuses."""
        merged = self._server.headers.copy()
        merged.update(headers)

        def once() -> tuple[httpx.Response, bytes]:
            request = httpx.Request(method, url, headers=merged, cookies=self._cookies, json=body)
            return self._send(request, absent_statuses)

        try:
            with suppress(Throttled, _Stale):
                return once()
            return once()
        except (httpx.HTTPError, _Stale) as error:
            raise ReadError(f"the request failed with {_cause(error)}") from None

    def _send(
        self, request: httpx.Request, absent_statuses: Container[int]
    ) -> tuple[httpx.Response, bytes]:
        self._reading.admit()
        if self._server.sign:
            self._server.sign(request)
        # It has no time-out, because the Job has one deadline for the whole read.
        with (
            self._server.pool.connection() as connection,
            closing(self._head(connection, request)) as response,
        ):
            status = response.status_code
            why = f"the server answered with status {status}"
            if (pause := pause_asked_by(status, response.headers)) is not None:
                self._reading.refused(why, pause)
                raise Throttled(why)
            self._reading.accepted()
            whole = response.is_success and status != httpx.codes.PARTIAL_CONTENT
            if not whole and status not in absent_statuses:
                raise ReadError(why)
            self._cookies.extract_cookies(response)
            return response, self.memory.gather(_content(response))

    def _head(self, connection: httpx.BaseTransport, request: httpx.Request) -> httpx.Response:
        events = set()

        def trace(event: str, _: object) -> None:
            events.add(event)
            if event == "http11.send_request_headers.started":
                self._reading.space()

        request.extensions["trace"] = trace
        try:
            response = connection.handle_request(request)
        except httpx.TransportError as error:
            if "connection.connect_tcp.started" in events:
                raise
            self._server.pool.close()  # The other idle ones are older still.
            raise _Stale from error
        response.request = request
        return response


class _Stale(Exception):
    """A connection that an earlier request had left open gave no reply."""


def _content(response: httpx.Response) -> Iterator[bytes]:
    # httpx would decompress without a bound, and accept a stream that was cut short.
    encoding = response.headers.get("Content-Encoding", "identity").lower()
    if encoding == "identity" or response.request.method == "HEAD":
        return response.iter_raw()
    if encoding != "gzip":
        raise ReadError("the reply has an encoding other than gzip")
    return gunzip(response.iter_raw())


def _next_link(response: httpx.Response) -> str | None:
    for link in _LINK.finditer(response.headers.get("Link", "")):
        for relations in _RELATION.findall(link[2]):
            if "next" in relations.strip("\"'").lower().split():
                return link[1]
    return None


def _cause(error: BaseException) -> str:
    """The innermost error's type says the most, and its text may quote the request."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return type(error).__name__
