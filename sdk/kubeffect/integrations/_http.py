"""What the HTTP clients share: their two options, and what a status means."""

import inspect
import logging
import re
from collections.abc import Callable, Collection, Mapping, MutableMapping
from typing import Any

from kubeffect.concurrency import reraise_if_from_signal
from kubeffect.core.effects.status_codes import MAY_MEAN_REJECTED, was_rejected
from kubeffect.integrations._sending import Send, is_unwrapping

log = logging.getLogger("kubeffect")

Rejected = Collection[int] | Callable[[Any], object]

# Whatever its body says, such a request may be under way or done in part.
_NEVER_REJECTED = (202, 207, 408, 409)
READING_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class HttpOptions:
    def __init__(self, idempotency_header: str | None, rejected: Rejected) -> None:
        if idempotency_header is not None and not (
            isinstance(idempotency_header, str) and _HEADER_NAME.fullmatch(idempotency_header)
        ):
            raise ValueError("idempotency_header= takes a header's name, such as Idempotency-Key.")
        self._header = idempotency_header
        self._test: Callable[[Any], object] | None = None
        if callable(rejected) and not inspect.iscoroutinefunction(rejected):
            self._test, rejected = rejected, ()
        if not isinstance(rejected, Collection) or isinstance(rejected, str):
            raise ValueError(
                "rejected= takes a list of statuses, such as [400, 422], "
                "or a function of the reply that is not async."
            )
        if refused := [status for status in rejected if status not in MAY_MEAN_REJECTED]:
            raise ValueError(
                f"The status {refused[0]!r:.20} cannot prove that nothing was done. "
                f"rejected= takes only {', '.join(map(str, MAY_MEAN_REJECTED))}."
            )
        self._rejected = frozenset(rejected)

    def needs_key(self, send: Send, method: str, headers: Mapping[str, Any]) -> bool:
        if self._header is None or method in READING_METHODS:
            return False
        given = headers.get(self._header)
        return send.takes_key(given.decode("latin-1") if isinstance(given, bytes) else given)

    def set_key(
        self, send: Send, method: str, url: str, body: str | None, headers: MutableMapping[str, Any]
    ) -> None:
        assert self._header is not None
        is_named = self._header in headers
        headers[self._header] = send.key_for(method, url, body, is_named_first=is_named)

    def _may_reject(self, send: Send, status: int) -> bool:
        if self._test is None:
            return send.is_in_attempt and status in self._rejected
        return send.is_in_attempt and status // 100 in (2, 4) and status not in _NEVER_REJECTED

    def names(self, send: Send, reply: Any) -> bool:
        """Whether `rejected` names this reply. That is proof only if the send is alone.

        After another send, it may answer the repeat of a request that was carried out.
        """
        if not self._may_reject(send, reply.status_code):
            return False
        try:
            verdict = self._test is None or self._test(reply)
            return bool(verdict) and not inspect.isawaitable(verdict)
        except Exception as error:
            reraise_if_from_signal(error)
            message = "rejected= raised %s, so a reply with status %d is not a rejection."
            log.warning(message, type(error).__name__, reply.status_code)
            return False

    def needs_body(self, send: Send, method: str, status: int, *, loses_body: bool) -> bool:
        """Whether `judge` may look at this reply's body, or raise an error that holds it."""
        drops_write = _drops_write(send, method, status, loses_body=loses_body)
        return drops_write or self._may_reject(send, status)

    def judge(
        self,
        send: Send,
        method: str,
        url: str,
        reply: Any,
        error_for: Callable[[str], Exception],
        *,
        loses_body: bool,
    ) -> None:
        """Raises if the reply is an error that the caller must not overlook."""
        status, request = reply.status_code, (method, url.partition("?")[0])
        send.answered(request, status)
        if _drops_write(send, method, status, loses_body=loses_body):
            why = (
                f"The provider answered a {method} with status {status}. The request would not "
                "follow that redirect as it was sent, and nobody knows whether it was carried out. "
                "Use the URL in the reply's Location header."
            )
            send.raise_unless_observing(error_for(why))
        if not self.names(send, reply):
            return
        error = error_for(why := was_rejected(status))
        if send.is_alone:
            reply.raise_for_status = send.hand_over(request, error, why)
            # An auth flow must see a 401 to renew its token, and an SDK makes its own errors.
            if status != 401 and not is_unwrapping():
                reply.raise_for_status()
        elif status < 300 and not is_unwrapping():
            send.raise_unless_observing(error)


def _drops_write(send: Send, method: str, status: int, *, loses_body: bool) -> bool:
    """After such a redirect, its target's answer to another request would be believed.

    A 303 says that the write was done, and a 307 or a 308 has it sent again whole.
    """
    drops = status == 302 or (status == 301 and (method == "POST" or loses_body))
    return drops and method not in READING_METHODS and send.is_in_attempt


def never_connected(error: Exception) -> str:
    return f"Nothing was sent, because no connection was made ({type(error).__name__})."
