"""Transports for httpx that raise `NotExecuted` when nothing was sent in the whole attempt."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import h11
import httpx

from kubeffect.integrations._bodies import aread_ahead, identify, read_ahead
from kubeffect.integrations._concluding import request_builders
from kubeffect.integrations._http import HttpOptions, Rejected, never_connected
from kubeffect.integrations._refusals import unsendable
from kubeffect.integrations._sending import Send

__all__ = ["AsyncTransport", "Transport"]

request_builders.update(
    function.__code__
    for function in (
        httpx.Client.build_request,
        httpx.Request.__init__,
        httpx.URL.__init__,
        httpx.Headers.__init__,
        httpx.Headers.__setitem__,
    )
)


class _Stream(httpx.SyncByteStream, httpx.AsyncByteStream):
    def __init__(self, chunks: Any) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        yield from self._chunks

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._chunks:
            yield chunk


class _TransportBase:
    def __init__(
        self,
        *,
        idempotency_header: str | None = None,
        rejected: Rejected = (),
        **options: Any,
    ) -> None:
        self._options = HttpOptions(idempotency_header, rejected)
        super().__init__(**options)

    def _copy(self, send: Send, request: httpx.Request, trace: object) -> httpx.Request:
        """A copy, since the caller may send its own again for another Effect."""
        if not send.is_in_attempt:
            return request
        _require_sendable(send, request)
        return httpx.Request(
            request.method,
            request.url,
            headers=request.headers.copy(),
            stream=request.stream,
            extensions={**request.extensions, "trace": trace},
        )

    def _set_key(self, send: Send, request: httpx.Request, head: bytes, whole: Any) -> None:
        is_stream = not isinstance(request.stream, httpx.ByteStream)
        if whole is not None:
            request.stream = _Stream(whole)
        write = identify(
            request.method, str(request.url), request.headers, head, is_stream=is_stream
        )
        self._options.set_key(send, write, request.headers)

    def _needs_body(self, send: Send, request: httpx.Request, response: httpx.Response) -> bool:
        response.request = request
        status = response.status_code
        return self._options.needs_body(send, request.method, status, loses_body=False)

    def _judge(self, send: Send, request: httpx.Request, response: httpx.Response) -> None:
        error = partial(httpx.HTTPStatusError, request=request, response=response)
        url = str(request.url)
        self._options.judge(send, request.method, url, response, error, loses_body=False)


# Subclasses, and not wrappers: a transport underneath could send twice without being seen.
class Transport(_TransportBase, httpx.HTTPTransport):
    """Takes the options of `httpx.HTTPTransport` as well."""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with _sending() as send:
            send.retract_fact()
            theirs = request.extensions.get("trace")

            def trace(event: str, details: dict[str, Any]) -> None:
                if theirs is not None:
                    theirs(event, details)
                _check_claim(send, event, details)

            copy = self._copy(send, request, trace)
            if self._options.needs_key(send, copy.method, copy.headers):
                assert isinstance(copy.stream, httpx.SyncByteStream)
                self._set_key(send, copy, *read_ahead(send, _source(copy), copy.stream))
                send.bind_writes()
            response = super().handle_request(copy)
            if self._needs_body(send, request, response):
                try:
                    response.read()
                finally:
                    response.close()
            self._judge(send, request, response)
            return response


class AsyncTransport(_TransportBase, httpx.AsyncHTTPTransport):
    """Takes the options of `httpx.AsyncHTTPTransport` as well."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with _sending() as send:
            await send.aretract_fact()
            theirs = request.extensions.get("trace")

            async def trace(event: str, details: dict[str, Any]) -> None:
                if theirs is not None:
                    await theirs(event, details)
                _check_claim(send, event, details)

            copy = self._copy(send, request, trace)
            if self._options.needs_key(send, copy.method, copy.headers):
                assert isinstance(copy.stream, httpx.AsyncByteStream)
                self._set_key(send, copy, *await aread_ahead(send, _source(copy), copy.stream))
                await send.abind_writes()
            response = await super().handle_async_request(copy)
            if self._needs_body(send, request, response):
                try:
                    await response.aread()
                finally:
                    await response.aclose()
            self._judge(send, request, response)
            return response


def _source(request: httpx.Request) -> object:
    """What the caller gave as `content`."""
    return getattr(request.stream, "_stream", None)


def _require_sendable(send: Send, request: httpx.Request) -> None:
    """httpcore's own check, made first: its error and its log would quote the header."""
    try:
        h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
    except h11.LocalProtocolError as refused:
        error = httpx.LocalProtocolError(unsendable(refused), request=request)
    else:
        return
    send.raise_if_unsendable(error)
    raise error


def _check_claim(send: Send, event: str, details: dict[str, Any]) -> None:
    # A CONNECT only asks a proxy for a tunnel, and the request itself comes after it.
    if event.endswith(".send_request_headers.started") and details["request"].method != b"CONNECT":
        send.before_first_byte()


@contextmanager
def _sending() -> Iterator[Send]:
    with Send() as send:
        try:
            yield send
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout) as error:
            if not _has_left_a_client(error):
                send.raise_if_alone(error, never_connected(error))
            raise
        except httpx.UnsupportedProtocol as error:
            if not send.has_begun:
                send.raise_if_unsendable(error)
            raise


def _has_left_a_client(error: httpx.RequestError) -> bool:
    """Then it is another request's, raised by a streamed body after our headers had gone."""
    try:
        return error.request is not None
    except RuntimeError:
        return False
