"""Whether a key that has not acted can be called again, as far as its own record shows."""

from enum import StrEnum

from kubeffect.api.effect import Effect
from kubeffect.core.effects import history
from kubeffect.core.effects.identity import Identity
from kubeffect.core.effects.resolutions import is_free
from kubeffect.core.policy import approvals
from kubeffect.errors import PERMANENTLY_REFUSED


class RetryBlock(StrEnum):
    """Each is the `reason` of the error that the repeat would get."""

    DENIED = approvals.DENIED
    PERMANENT = PERMANENTLY_REFUSED
    HISTORY_FULL = "HistoryFull"

    @property
    def sentence(self) -> str:
        return _SENTENCES[self]


_SENTENCES = {
    RetryBlock.DENIED: "It was denied, and these arguments will never run under this key.",
    RetryBlock.PERMANENT: "It was refused for good, so these arguments are not tried again.",
    RetryBlock.HISTORY_FULL: "Its history is full, so no further attempt can start.",
}


def block_of(effect: Effect, call: Identity | None = None) -> RetryBlock | None:
    """What stops `call`, or else a repeat of the latest attempt, whatever the policy allows."""
    if not is_free(effect):
        return None
    call = call or Identity.of(effect.spec.attempt)
    if approvals.denial_of(effect, call):
        return RetryBlock.DENIED
    if history.permanent_refusal(effect, call):
        return RetryBlock.PERMANENT
    return None if history.has_room_for_a_claim(effect) else RetryBlock.HISTORY_FULL


def awaits_retry(effect: Effect) -> bool:
    """A doubt was settled as FAILED, and a repeat of that call can now run."""
    return history.awaits_retry(effect) and is_free(effect) and block_of(effect) is None
