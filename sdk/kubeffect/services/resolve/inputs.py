"""What a person says of one attempt, checked without asking the store."""

from dataclasses import dataclass
from typing import Literal

from kubeffect.api.effect import MAX_MESSAGE_LENGTH, MAX_RESULT_BYTES, Resolution
from kubeffect.core.effects.arguments import printable
from kubeffect.core.effects.resolutions import is_storable_json

Outcome = Literal["COMMITTED", "FAILED", "AMBIGUOUS"]


@dataclass(frozen=True)
class ResolutionInput:
    """The part of a resolution that is its author's to choose. A bad one is a `ValueError`."""

    outcome: Outcome
    reason: str
    result: str | None = None
    new_idempotency_key: bool = False
    permanent: bool = False

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ValueError("the reason is missing. Say how you know: the history keeps it.")
        if len(printable(self.reason)) > MAX_MESSAGE_LENGTH:
            raise ValueError(f"the reason is longer than {MAX_MESSAGE_LENGTH:,} characters.")
        if self.result is not None and self.outcome != "COMMITTED":
            raise ValueError("a result goes only with COMMITTED.")
        if self.result is not None and not is_storable_json(printable(self.result)):
            raise ValueError(
                f"the result must be JSON of at most {MAX_RESULT_BYTES:,} bytes, such as "
                '{"id": "re_1"} or "re_1" with its quotes.'
            )
        if self.new_idempotency_key and self.outcome != "FAILED":
            raise ValueError("a new idempotency key goes only with FAILED.")
        if self.permanent and self.outcome != "FAILED":
            raise ValueError("a permanent refusal goes only with FAILED.")

    def resolution(self, attempt: int, by: str, seen: int | None = None) -> Resolution:
        return Resolution(
            attempt=attempt,
            outcome=self.outcome,
            by=by,
            reason=printable(self.reason.strip()),
            result=self.result and printable(self.result),
            new_idempotency_key=self.new_idempotency_key or None,
            permanent=self.permanent or None,
            seen=seen,
        )
