"""Transports for httpx that raise `NotExecuted` when nothing was sent in the whole attempt."""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import h11
import httpx

from kubeffect.integrations._bodies import body_digest
from kubeffect.integrations._concluding import request_builders
from kubeffect.integrations._http import HttpOptions, Rejected, never_connected
from kubeffect.integrations._refusals import unsendable
from kubeffect.integrations._sending import Send

__all__ = ["AsyncTransport", "Transport"]


class _Reply(httpx.SyncByteStream, httpx.AsyncByteStream):
    """The body of a reply, which tells its send if it breaks off."""

    def __init__(self, send: Send, stream: Any) -> None:
        self._send, self._stream = send, stream

    def __iter__(self) -> Iterator[bytes]:
        with self._send.reading_reply():
            yield from self._stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self._send.reading_reply():
            async for chunk in self._stream:
                yield chunk

    def close(self) -> None:
        self._stream.close()

    async def aclose(self) -> None:
        await self._stream.aclose()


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
        copy = httpx.Request(
            request.method,
            request.url,
            headers=request.headers.copy(),
            stream=request.stream,
            extensions={**request.extensions, "trace": trace},
        )
        if self._options.needs_key(send, copy.method, copy.headers):
            self._options.set_key(send, copy.method, str(copy.url), _digest(copy), copy.headers)
        return copy

    def _needs_body(self, send: Send, request: httpx.Request, response: httpx.Response) -> bool:
        response.request, status = request, response.status_code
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
            send.bind_writes()
            response = super().handle_request(copy)
            response.stream = _Reply(send, response.stream)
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
            await send.abind_writes()
            response = await super().handle_async_request(copy)
            response.stream = _Reply(send, response.stream)
            if self._needs_body(send, request, response):
                try:
                    await response.aread()
                finally:
                    await response.aclose()
            self._judge(send, request, response)
            return response


def _digest(request: httpx.Request) -> str | None:
    stream = request.stream
    if not isinstance(stream, httpx.SyncByteStream):
        return None
    if hasattr(stream, "fields"):  # A multipart form.
        sources = [field.file for field in stream.fields if hasattr(field, "file")]
    else:
        sources = [getattr(stream, "_stream", None)]  # What the caller gave as `content`.
    return body_digest(request.headers, stream, sources)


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


def _is_integrated(variables: Mapping[str, Any]) -> bool:
    """A client's mounts, such as its proxies, take requests away from its transport."""
    client = variables.get("self")
    transport = getattr(client, "_transport", variables.get("transport"))  # As it is being made.
    transports = [*filter(None, getattr(client, "_mounts", {}).values())] or [transport]
    return all(isinstance(each, _TransportBase) for each in transports)


for _method in (httpx.Client.__init__, httpx.AsyncClient.__init__, httpx.Client.build_request):
    request_builders[_method.__code__] = _is_integrated
