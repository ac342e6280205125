"""Values that must reach no record, message or key."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

_MASK = re.compile(r"\*\*\*|redacted", re.IGNORECASE)
_PASSWORD = re.compile(r"://[^/?#@:]*:([^/?#]+)@|[?&]password=([^&#]+)")
# Not `auth` anywhere: an authenticator's X-Auth-Request-User names a caller, and proves nothing.
_CREDENTIAL = re.compile(
    r"authorization|cookie|token|secret|password|credential|jwt"
    r"|(?:api|access|app|application|auth|license|master|private|subscription)[-_]?key"
    r"|(?:^|[-_])(?:auth|authentication|session(?:[-_]?(?:id|key))?)$",
    re.IGNORECASE,
)


def is_credential_header(name: str) -> bool:
    return bool(_CREDENTIAL.search(name)) and "idempotency" not in name.lower()


@dataclass(frozen=True, repr=False)
class Secret:
    """In plain data, a value that is digested. It is never recorded, and no rule can read it."""

    value: Any

    def get_secret_value(self) -> Any:
        return self.value


@lru_cache(maxsize=1024)  # A model's class is slow to say what it lacks.
def is_secret_class(kind: type) -> bool:
    """By the method that pydantic's secrets have, and that other libraries have copied."""
    return hasattr(kind, "get_secret_value")


def is_secret(value: Any) -> bool:
    return is_secret_class(value.__class__)  # A lazy proxy shows its target's class there.


def is_secret_text(text: str, value: object) -> bool:
    """Whether the text of a value holds a password, or something that its `repr` masks."""
    return bool(passwords_in(text) or (_MASK.search(repr(value)) and not _MASK.search(text)))


def passwords_in(text: str) -> list[str]:
    """Those of each URL in it."""
    return ["".join(groups) for groups in _PASSWORD.findall(text)]


def passwords_of_url(value: object) -> list[str]:
    is_url = hasattr(type(value), "scheme") and hasattr(type(value), "path")
    return passwords_in(str(value)) if is_url else []
