"""Refusals that are raised after a client has returned: as an SDK or the executor ends."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from traceback import walk_tb
from types import CodeType
from typing import Any

from kubeffect.client.attempt import Frame, conclusions, running
from kubeffect.client.sends import ClientRefusal
from kubeffect.concurrency import setting
from kubeffect.core.effects.status_codes import causes
from kubeffect.errors import EffectError, NotExecuted
from kubeffect.integrations._refusals import NOT_THE_WHOLE_ATTEMPT, advise
from kubeffect.integrations._sending import Send, handed_over, unwrapped_block

# A client's methods that may refuse a request before its transport has seen it, so that only a
# traceback shows them. Each has a test of the method's variables: is this client integrated?
request_builders: dict[CodeType, Callable[[Mapping[str, Any]], bool]] = {}


def _conclude(frame: Frame, error: Exception | None) -> None:
    """Raises what a client could not, since it had returned the reply or never saw a request."""
    if isinstance(error, NotExecuted | EffectError):
        return
    for conclude in reversed([*handed_over(frame).values()]):
        conclude(error)
    if error is not None and frame.integrated_only and not frame.sends.may_have_acted():
        for cause in causes(error):
            if isinstance(cause, Exception) and _is_from_builder(cause):
                with Send() as send:
                    send.raise_if_unsendable(error, cause)


def _is_from_builder(error: Exception) -> bool:
    """A plain client's refusal does not count: nobody saw what that client sent before."""
    return any(
        call.f_code in request_builders and request_builders[call.f_code](call.f_locals)
        for call, _ in walk_tb(error.__traceback__)
    )


conclusions.append(_conclude)


@contextmanager
def unwrapped() -> Iterator[None]:
    """For a library that stands between you and an integrated client.

    The library gets a rejection as an ordinary reply. Whatever it then raises, or wraps a client's
    `NotExecuted` in, leaves the block as a `NotExecuted`, unless anything may have been sent.
    """
    if (frame := running.get()) is None:
        yield
        return
    with setting(unwrapped_block, (frame, {})):
        try:
            yield
        except Exception as error:
            _conclude(frame, error)
            if frame.sends.may_have_acted():
                raise
            for cause in islice(causes(error), 1, None):
                if isinstance(cause, ClientRefusal):
                    raise cause from cause.__cause__
                if NOT_THE_WHOLE_ATTEMPT in getattr(cause, "__notes__", ()):
                    advise(error)
            raise
        # Some libraries return a rejection. After another send, it was met with a fallback.
        if not frame.sends.may_have_acted():
            _conclude(frame, None)
