"""Whose key it is, where many callers make their claims under one user, as through the proxy.

The hash is a stored format. docs/reference/protocol.md specifies it.
"""

import hmac
from dataclasses import dataclass

from kubeffect.api.effect import Effect, State
from kubeffect.core.effects import history
from kubeffect.core.effects.history import Reason

OTHER_CALLER = "OtherCaller"
_HASH_LENGTH = 32
_SIGNS_OF_A_START = {Reason.CLAIMED, Reason.RETURNED, Reason.RAISED, Reason.LEASE_LAPSED}


@dataclass(frozen=True, repr=False)
class Caller:
    credentials: bytes
    """What tells it from the others. It is never stored."""
    salt: str
    """Random, so that no two records show that they have one caller."""

    @property
    def hashed(self) -> str:
        return self._hashed(self.salt)

    def matches(self, stored: str) -> bool:
        return hmac.compare_digest(self._hashed(stored.partition(":")[0]).encode(), stored.encode())

    def _hashed(self, salt: str) -> str:
        digest = hmac.digest(salt.encode(), self.credentials, "sha256")
        return f"{salt}:{digest.hex()[:_HASH_LENGTH]}"


def is_anothers(effect: Effect, caller: Caller | None) -> bool:
    """A key that has failed is nobody's, or one request with a bad credential would block it."""
    stored = effect.spec.attempt.caller
    if caller is None or stored is None or effect.status.state is State.FAILED:
        return False
    return not caller.matches(stored)


def of_result(effect: Effect) -> str | None:
    """The caller whom a committed key's result is for, if the record shows one.

    A key may turn out to have acted after its latest attempt failed, or never started. That
    attempt's caller may be a stranger whom the provider turned away.
    """
    attempt = effect.spec.attempt
    entries = history.entries_of(effect, attempt.number)
    has_started = any(entry.reason in _SIGNS_OF_A_START for entry in entries)
    has_failed = any(e.state is State.FAILED or e.reason == Reason.NOT_EXECUTED for e in entries)
    return attempt.caller if has_started and not has_failed else None
