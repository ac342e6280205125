"""Whether a call is the one that a record is about."""

from dataclasses import dataclass
from typing import Protocol

from kubeffect.api.effect import FullArguments


class Recorded(Protocol):
    """An attempt, or a history entry that names arguments."""

    @property
    def arguments_digest(self) -> str | None: ...

    @property
    def full_arguments(self) -> FullArguments | None: ...


@dataclass(frozen=True, repr=False)
class Identity:
    """A call's arguments, as far as they tell it from another call."""

    digest: str
    full_arguments: FullArguments | None = None

    @classmethod
    def of(cls, recorded: Recorded) -> "Identity":
        """For comparing two records, neither of which holds the values."""
        return cls(recorded.arguments_digest or "", recorded.full_arguments)


def is_same_call(call: Identity, recorded: Recorded) -> bool:
    ours, theirs = call.full_arguments, recorded.full_arguments
    if ours and theirs and ours.paths == theirs.paths:
        return ours.digest == theirs.digest
    return call.digest == recorded.arguments_digest
