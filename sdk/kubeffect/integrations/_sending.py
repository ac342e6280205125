"""One request or transaction, as every integration enters it in its attempt's count."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NoReturn, Self

from kubeffect.client.attempt import Frame, claim_lost, running
from kubeffect.client.sends import Rejections, unattributed
from kubeffect.core.effects.transaction_fact import NOT_ALONE
from kubeffect.core.effects.write_keys import Write
from kubeffect.engine import threads
from kubeffect.errors import AmbiguousEffect, NotExecuted
from kubeffect.integrations._refusals import advise, as_refusal, unsendable

log = logging.getLogger("kubeffect")

_CLAIM_LOST = "Nothing was done, because the attempt had lost its lease."

# The innermost `unwrapped` block: its attempt, and the rejections that its library was given.
unwrapped_block: ContextVar[tuple[Frame, Rejections] | None] = ContextVar(
    "kubeffect_block", default=None
)


def _note_fork() -> None:
    if frame := running.get():
        frame.sends.has_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_fork)


class Send:
    """Enter it, call `retract_fact`, and then `before_first_byte` once there is a connection."""

    def __init__(self) -> None:
        self._frame = running.get()
        self._did_nothing = False
        self.has_begun = False
        self.is_unsendable = False
        self._claim_lost: Exception | None = None
        self._keyed: tuple[Write, str] | None = None
        self._status: int | None = None

    def __enter__(self) -> Self:
        if self._frame and self._frame.allows_late_sends:
            _warn_of_enforce(self._frame, claim_lost(self._frame.held).args[0])
            self._frame = None
        if self._frame is None:
            unattributed.get().begin(self)
            return self
        if not self._frame.sends.add():
            raise claim_lost(self._frame.held)
        if not self._frame.held.may_send():
            self.did_nothing()
            self._refuse(claim_lost(self._frame.held))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._frame is None:
            unattributed.get().end(self, did_nothing=self._did_nothing)
            return
        if self._keyed:
            self._frame.writes.end(*self._keyed, self._status, was_sent=self.has_begun)
        if self._claim_lost is not None and error is self._claim_lost and self._did_nothing:
            self._refuse(self._claim_lost)

    def _refuse(self, lost: Exception) -> NoReturn:
        if self._speaks_for_attempt(lost):
            raise as_refusal(_CLAIM_LOST, Exception()) from lost
        raise lost

    @property
    def is_in_attempt(self) -> bool:
        return self._frame is not None

    @property
    def is_alone(self) -> bool:
        """Whether this is in an attempt, in which nothing else may have been done."""
        if self._frame is None or self._frame.sends.has_forked:
            return False
        return not self._frame.sends.may_have_acted(beside=0 if self._did_nothing else 1)

    def require_claim(self) -> None:
        if self._frame is None or self._frame.held.policy.observes:
            return
        if self._frame.sends.is_closed or not self._frame.held.may_send():
            self._claim_lost = claim_lost(self._frame.held)
            raise self._claim_lost

    def before_first_byte(self) -> None:
        """A pool, a name look-up or a handshake may have taken longer than the lease."""
        try:
            self.require_claim()
        except AmbiguousEffect:
            if not self.has_begun:
                self.did_nothing()
            raise
        self.has_begun = True

    def did_nothing(self) -> None:
        if self._frame and not self._did_nothing:
            self._frame.sends.remove()
        self._did_nothing = True

    def raise_if_alone(self, error: Exception, why: str, *also: Exception) -> None:
        """For a failure which proves that this send did nothing. `why` is stored."""
        self.did_nothing()
        if not isinstance(error, NotExecuted) and self._speaks_for_attempt(error):
            raise as_refusal(why, error, *also) from error

    def raise_if_unsendable(self, error: Exception, *also: Exception) -> None:
        """For a request that its client refused. That error may quote a header, so it is hidden."""
        self.did_nothing()
        if self._speaks_for_attempt(error):
            raise as_refusal(unsendable(error), error, *also) from None

    def answered(self, request: object, status: int) -> None:
        self._status = status
        if self._frame:
            self._frame.sends.error_status = status if status >= 300 else None
            if status != 401:  # A second one stands too, though a token was fetched in between.
                handed_over(self._frame).pop(request, None)

    def raise_unless_observing(self, error: Exception) -> None:
        """For a reply that the caller would take for a success, in an attempt that may have acted.

        Under `mode: Observe` nothing would stop the retry that the error brings.
        """
        if self._frame is None or not self._frame.held.policy.observes:
            raise error
        _warn_of_enforce(self._frame, str(error))

    def hand_over(self, request: object, rejection: Exception, why: str) -> Callable[[], NoReturn]:
        """The caller gets this rejection as a reply. It stands until that request gets another.

        Gives the function that raises it.
        """
        standing = handed_over(self._frame) if self._frame else {}

        def raise_now() -> NoReturn:
            standing.pop(request, None)
            self.raise_if_alone(rejection, why)
            raise rejection

        def conclude(error: Exception | None) -> None:
            standing.pop(request, None)
            self.raise_if_alone(error or rejection, why, rejection)
            if error is None:
                self.raise_unless_observing(rejection)

        self.did_nothing()
        standing[request] = conclude
        return raise_now

    def _speaks_for_attempt(self, error: Exception) -> bool:
        """A caller gets `NotExecuted` only if it is true of the whole attempt."""
        if self._frame is None or self._frame.sends.is_closed or not self.is_alone:
            return False
        if not self._frame.integrated_only:
            advise(error)
        return self._frame.integrated_only

    def takes_key(self, given: str | None) -> bool:
        """Whether a write with that idempotency key, or with none, gets one from the attempt."""
        return self._frame is not None and not self._frame.writes.leaves_alone(given)

    def key_for(self, method: str, url: str, body: str | None, *, is_named_first: bool) -> str:
        """`body` is a digest, if it has one. Call `bind_writes` before sending it."""
        assert self._frame is not None
        write = self._frame.writes.identify(method, url, body)
        key = self._frame.writes.begin(write, is_named_first=is_named_first)
        self._keyed = write, key
        return key

    @contextmanager
    def reading_reply(self) -> Iterator[None]:
        """A body is read after the send has ended. If it breaks off, the caller may resend."""
        try:
            yield
        except BaseException as error:
            if self._frame and self._keyed and not isinstance(error, GeneratorExit):
                self._frame.writes.note_unanswered(self._keyed[1])
            raise

    def bind_writes(self) -> None:
        if self._frame and self._frame.writes.unbound_facts:
            with self._frame.sends.binding:
                if facts := self._frame.writes.unbound_facts:
                    self._frame.attempt.bind(**facts)
                    self._frame.writes.note_bound(facts)

    async def abind_writes(self) -> None:
        if self._frame and self._frame.writes.unbound_facts:
            await threads.in_thread(self.bind_writes)

    def retract_fact(self) -> None:
        """Takes back a fact which says that one send is the whole attempt."""
        if self._frame is None or self._frame.sends.sole_fact is None:
            return
        sends = self._frame.sends
        with sends.binding:
            if sends.sole_fact is not None:
                self._frame.attempt.bind(**{sends.sole_fact: NOT_ALONE})
                sends.sole_fact = None

    async def aretract_fact(self) -> None:
        if self._frame and self._frame.sends.sole_fact is not None:
            await threads.in_thread(self.retract_fact)

    def stand_for_attempt(self, fact: str, identity: str) -> None:
        """Binds a fact from which a verifier settles the attempt, for as long as this is alone."""
        if self._frame is None:
            return
        with self._frame.sends.binding:
            # Noted before the count is read, so that a send which begins now sees one or the other.
            self._frame.sends.sole_fact = fact
            self._frame.attempt.bind(**{fact: identity if self.is_alone else NOT_ALONE})


def _warn_of_enforce(frame: Frame, why: str) -> None:
    log.warning("Effect %s goes on, but Enforce would raise: %s", frame.held.subject.name, why)


def is_unwrapping() -> bool:
    block = unwrapped_block.get()
    return block is not None and block[0] is running.get()


def handed_over(frame: Frame) -> Rejections:
    block = unwrapped_block.get()
    return block[1] if block and block[0] is frame else frame.sends.handed_over
