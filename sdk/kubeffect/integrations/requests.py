"""An adapter for requests that raises `NotExecuted` when nothing was sent in the whole attempt."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, cast

import requests
from requests.adapters import HTTPAdapter
from urllib3.exceptions import ConnectTimeoutError, MaxRetryError
from urllib3.util.request import body_to_chunks

from kubeffect.integrations import _urllib3
from kubeffect.integrations._bodies import body_digest
from kubeffect.integrations._concluding import request_builders
from kubeffect.integrations._http import HttpOptions, Rejected, never_connected
from kubeffect.integrations._sending import Send

__all__ = ["Adapter"]


class Adapter(HTTPAdapter):
    """Takes the options of `requests.adapters.HTTPAdapter` as well, but for `max_retries`."""

    __attrs__ = [*HTTPAdapter.__attrs__, "_options"]  # noqa: RUF012

    def __init__(
        self,
        *,
        idempotency_header: str | None = None,
        rejected: Rejected = (),
        **options: Any,
    ) -> None:
        self._options = HttpOptions(idempotency_header, rejected)
        super().__init__(**options)
        self._require_no_retries()

    def send(
        self, request: requests.PreparedRequest, *args: Any, **kwargs: Any
    ) -> requests.Response:
        self._require_no_retries()  # Some libraries set them on an adapter that they are given.
        with Send() as send:
            send.retract_fact()
            method = request.method or ""
            if has_key := self._options.needs_key(send, method, request.headers):
                request = self._with_key(send, request)
            try:
                with _urllib3.checking(send):
                    response = super().send(request, *args, **kwargs)
            except requests.ConnectionError as error:
                if _did_not_connect(request, error):
                    send.raise_if_alone(error, never_connected(error))
                raise
            except Exception as error:
                if send.is_unsendable or (not send.has_begun and _is_local(error)):
                    send.raise_if_unsendable(error)
                raise
            if has_key:
                _watch_body(send, response)
            loses_body = bool(request.body)
            if self._options.needs_body(send, method, response.status_code, loses_body=loses_body):
                _ = response.content  # Frees the connection, and keeps the body for the caller.
            error_for = partial(requests.HTTPError, response=response)
            url = request.url or ""
            self._options.judge(send, method, url, response, error_for, loses_body=loses_body)
            return response

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> Any:
        pool = super().get_connection_with_tls_context(*args, **kwargs)
        pool.ConnectionCls = _urllib3.checked(type(pool).ConnectionCls)
        return pool

    def _with_key(self, send: Send, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """A copy, since the caller may send its own again for another Effect."""
        copy: Any = request.copy()
        chunks, length = body_to_chunks(copy.body, copy.method, blocksize=2**16)
        is_stream = length is None and copy.body is not None
        digest = body_digest(copy.headers, chunks or (), [copy.body] if is_stream else [])
        self._options.set_key(send, copy.method, copy.url, digest, copy.headers)
        send.bind_writes()
        return cast(requests.PreparedRequest, copy)

    def _require_no_retries(self) -> None:
        if self.max_retries.total != 0:
            raise ValueError(
                "max_retries would let urllib3 send a request again without being counted. "
                "Leave it out, and retry around the session or around the protected call."
            )


def _watch_body(send: Send, response: Any) -> None:
    read = response.iter_content

    def iter_content(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with send.reading_reply():
            yield from read(*args, **kwargs)

    response.iter_content = iter_content


def _is_local(error: Exception) -> bool:
    """A bad URL, proxy or time-out, or a missing certificate file."""
    return isinstance(error, ValueError) or type(error) is OSError


def _did_not_connect(request: requests.PreparedRequest, error: requests.ConnectionError) -> bool:
    cause = error.args[0] if error.args else None
    return (
        isinstance(cause, MaxRetryError)
        # The family includes a refusal and a name that does not resolve.
        and isinstance(cause.reason, ConnectTimeoutError)
        # Otherwise it is another request's, raised by a streamed body after our headers had gone.
        and cause.url == request.path_url
    )


def _has_an_adapter(variables: Mapping[str, Any]) -> bool:
    return any(isinstance(adapter, Adapter) for adapter in _adapters(variables))


def _has_no_other_adapter(variables: Mapping[str, Any]) -> bool:
    return all(isinstance(adapter, Adapter) for adapter in _adapters(variables) or [None])


def _adapters(variables: Mapping[str, Any]) -> list[object]:
    return [*getattr(variables.get("self"), "adapters", {}).values()]


request_builders[requests.Session.prepare_request.__code__] = _has_an_adapter
# This one also runs for a redirect, after whichever adapter sent the request.
request_builders[requests.Session.get_adapter.__code__] = _has_no_other_adapter
