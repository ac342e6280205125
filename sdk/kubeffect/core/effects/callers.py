"""Whose key it is, where many callers make their claims under one user, as through the proxy.

The hash is a stored format. docs/reference/protocol.md specifies it.
"""

import hmac
from dataclasses import dataclass

from kubeffect.api.effect import Effect, State

OTHER_CALLER = "OtherCaller"
_HASH_LENGTH = 32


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
