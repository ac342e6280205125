"""What an executor sees of the attempt that it is running."""

from collections.abc import Callable
from contextvars import ContextVar

from kubeffect.client.sends import ClientRefusal, Sends
from kubeffect.client.writes import Writes
from kubeffect.core.effects import endings
from kubeffect.core.effects.arguments import Unusable, plain
from kubeffect.core.effects.idempotency import IdempotencyOptions
from kubeffect.core.effects.reports import Report
from kubeffect.core.effects.status_codes import status_of
from kubeffect.engine import threads
from kubeffect.engine.permit import Permit
from kubeffect.errors import AmbiguousEffect, InvalidCall, NotExecuted, may_have_run

_REPLY_IS_NO_PROOF = (
    "The attempt is a doubt all the same, because an integrated client sent something that may "
    "have acted. If its only reply proves that nothing was done, name that reply in rejected=."
)


class Attempt:
    """The running attempt. Get it from `kubeffect.current()`."""

    def __init__(self, held: Permit) -> None:
        self._held = held

    @property
    def number(self) -> int:
        return self._held.attempt.number

    @property
    def id(self) -> str:
        """New at every attempt. A provider's refusal that carries it speaks for this one alone."""
        return self._held.attempt.id

    @property
    def idempotency_key(self) -> str:
        """Send this to the provider. It stays the same while any attempt may have used it."""
        return self._held.attempt.idempotency_key

    def bind(self, **facts: object) -> None:
        """Store facts for the verifier. If this raises, do not send the call."""
        subject = self._held.subject
        with may_have_run(), self._held.context.explained(subject.key):  # Its executor has begun.
            try:
                may_send = self._held.bind(plain(facts))
            except Unusable as error:
                message = f"These facts cannot be bound: {error}."
                raise subject.error(InvalidCall, "InvalidFacts", message) from None
        if not may_send:
            raise claim_lost(self._held)

    async def abind(self, **facts: object) -> None:
        """`bind`, without blocking the event loop."""
        await threads.in_thread(lambda: self.bind(**facts))


def claim_lost(held: Permit) -> AmbiguousEffect:
    message = f"Attempt {held.attempt.number} no longer holds the key, and must not send."
    return held.subject.error(AmbiguousEffect, "ClaimLost", message)


class Frame:
    """One running executor, and what the protected calls inside it have done."""

    def __init__(
        self, held: Permit, idempotency: IdempotencyOptions, *, integrated_only: bool
    ) -> None:
        self.held = held
        self.integrated_only = integrated_only
        self.attempt = Attempt(held)
        self.sends = Sends()
        self.writes = Writes(held, idempotency)
        # Under `mode: Observe`, whether work that outlives the executor may still send.
        self.allows_late_sends = False

    def conclude(self, error: Exception | None = None) -> None:
        """As the executor returns or raises. A client may raise a refusal in place of either."""
        for conclusion in conclusions:
            conclusion(self, error)
        self.writes.warn_if_key_was_not_sent()
        self.allows_late_sends = self.held.policy.observes and not isinstance(error, NotExecuted)

    def report_of(self, error: BaseException) -> Report:
        """It only gathers the facts: `core` chooses between `FAILED` and `AMBIGUOUS`."""
        status = status_of(error) or self.sends.error_status
        if not isinstance(error, NotExecuted):
            return endings.of_error(type(error).__qualname__, status)
        try:
            text = str(error)
        except Exception:
            text = None
        facts = endings.NotExecutedFacts(
            text=text,
            permanent=error.permanent,
            is_from_client=isinstance(error, ClientRefusal),
            is_passed_on=error._left_at >= self.sends.began_at,
            integrated_only=self.integrated_only,
            inner_call_may_have_acted=bool(self.sends.inner_calls),
            may_have_sent=self.sends.may_have_acted(),
        )
        if facts.may_have_sent and self.sends.error_status:
            error.add_note(_REPLY_IS_NO_PROOF)
        return endings.of_refusal(facts, status)


# The integrations add theirs when they are imported.
conclusions: list[Callable[[Frame, Exception | None], None]] = []

running: ContextVar[Frame | None] = ContextVar("kubeffect_attempt", default=None)


def current() -> Attempt:
    """The attempt that the calling executor is running."""
    frame = running.get()
    if frame is None:
        raise RuntimeError(
            "kubeffect.current() works only inside a protected function. "
            "To use the attempt in another thread, pass it there."
        )
    return frame.attempt
