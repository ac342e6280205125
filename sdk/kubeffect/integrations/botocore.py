"""A boto3 or botocore client that never sends a write again once it may have been carried out."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    ConnectTimeoutError,
    EndpointConnectionError,
    HTTPClientError,
)
from botocore.httpsession import URLLib3Session

from kubeffect.concurrency import setting
from kubeffect.core.effects.status_codes import was_rejected
from kubeffect.errors import AmbiguousEffect
from kubeffect.integrations import _urllib3
from kubeffect.integrations._http import (
    READING_METHODS,
    HttpOptions,
    Rejected,
    never_connected,
)
from kubeffect.integrations._refusals import unsendable
from kubeffect.integrations._sending import Send

__all__ = ["integrate"]

Client = TypeVar("Client")

# S3 sends a client to its bucket's region with these, and botocore follows as if it were a retry.
_ELSEWHERE = (301, 307)


@dataclass
class _Operation:
    """One call of a client's method, over all of botocore's tries."""

    name: str = ""
    has_reached_session: bool = False
    may_resend: bool = True
    proof: tuple[Send, str] | None = None
    """The latest send, if it did nothing, and how that is known."""


_operation: ContextVar[_Operation] = ContextVar("kubeffect_botocore")


def integrate(client: Client, *, rejected: Rejected = ()) -> Client:
    """Changes the client, and returns it. For a boto3 resource, pass its `meta.client`."""
    options = HttpOptions(None, rejected)
    # botocore's events neither surround a send nor reach its connection.
    inner: Any = client
    session = getattr(getattr(inner, "_endpoint", None), "http_session", None)
    if not isinstance(session, URLLib3Session):
        raise TypeError(
            "Pass a client of boto3 or botocore, or a resource's meta.client. "
            f"This is a {type(client).__name__}."
        )
    if "send" in vars(session):
        raise ValueError(
            "This client is already integrated. Call integrate() once, as you make it."
        )
    session.close()  # Its open connections do not check the lease.
    pools = session._pool_classes_by_scheme
    for scheme, pool in pools.items():
        members = {"ConnectionCls": _urllib3.checked(pool.ConnectionCls)}
        pools[scheme] = type(pool.__name__, (pool,), members)
    session.send = partial(_send, session.send, options)
    inner._make_api_call = partial(_call, inner._make_api_call)
    service = inner.meta.service_model.service_id.hyphenize()
    inner.meta.events.register_first(f"needs-retry.{service}", _veto_retry)
    return client


def _call(make_api_call: Callable[..., Any], operation_name: str, api_params: Any) -> Any:
    with setting(_operation, _Operation(operation_name)) as operation:
        try:
            return make_api_call(operation_name, api_params)
        except Exception as error:
            if operation.proof is not None:
                send, why = operation.proof
                send.raise_if_alone(error, why)
            elif isinstance(error, BotoCoreError) and not operation.has_reached_session:
                with Send() as send:  # As for a bad parameter, or no credentials.
                    send.raise_if_unsendable(error)
            raise


def _veto_retry(**_: object) -> bool | None:
    """The first answer that is not `None` decides."""
    return None if _operation.get(_Operation()).may_resend else False


def _send(transmit: Callable[[Any], Any], options: HttpOptions, request: Any) -> Any:
    operation = _operation.get(_Operation())
    if not operation.may_resend:
        raise RuntimeError(
            "A needs-retry handler asked to send a write again, but it may have been carried out. "
            "Take that handler off this client."
        )
    operation.has_reached_session, operation.may_resend, operation.proof = True, False, None
    with Send() as send:
        send.retract_fact()
        operation.may_resend = request.method in READING_METHODS
        try:
            with _urllib3.checking(send):
                response = transmit(request)
        except (EndpointConnectionError, ConnectTimeoutError) as error:
            # Otherwise it is another request's, raised by a streamed body.
            if not send.has_begun:
                send.did_nothing()
                operation.may_resend, operation.proof = True, (send, never_connected(error))
            raise
        except HTTPClientError as error:
            if isinstance(lost := error.kwargs.get("error"), AmbiguousEffect):
                raise lost from None
            if send.is_unsendable:
                send.did_nothing()
                operation.may_resend, operation.proof = False, (send, unsendable(error))
            raise
        send.answered(None, status := response.status_code)
        operation.may_resend |= status in _ELSEWHERE
        # A test of the reply would use up a stream that the caller has yet to read.
        if (request.stream_output and status < 300) or not options.names(send, response):
            return response
        why, is_success = was_rejected(status), status < 300
        if send.is_alone:
            send.did_nothing()
            operation.may_resend, operation.proof = not is_success, (send, why)
        if is_success:  # botocore would return it.
            reply: Any = {"Error": {"Message": why}, "ResponseMetadata": {"HTTPStatusCode": status}}
            rejection = ClientError(reply, operation.name)
            if operation.proof:
                raise rejection
            send.raise_unless_observing(rejection)
        return response
