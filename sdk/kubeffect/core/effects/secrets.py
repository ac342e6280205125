"""Values that must reach no record, message or key."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, repr=False)
class Secret:
    """In plain data, a value that is digested. It is never recorded, and no rule can read it."""

    value: Any

    def get_secret_value(self) -> Any:
        return self.value


def is_secret(value: object) -> bool:
    """By the method that pydantic's secrets have, and that other libraries have copied."""
    return hasattr(value.__class__, "get_secret_value")
