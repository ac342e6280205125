"""The four things that a person can say of a call."""

from typing import NamedTuple

from kubeffect.services.resolve.inputs import Outcome, ResolutionInput


class Choice(NamedTuple):
    label: str
    when: str
    outcome: Outcome
    permanent: bool = False

    def given(
        self, reason: str, result: str | None = None, new_key: bool = False
    ) -> ResolutionInput:
        """Raises `ValueError`."""
        return ResolutionInput(self.outcome, reason, result, new_key, self.permanent)


CHOICES = {
    "committed": Choice("It happened", "The provider shows it.", "COMMITTED"),
    "failed": Choice(
        "It did not happen",
        "The provider shows nothing, and nothing is pending. If that is wrong, it happens twice.",
        "FAILED",
    ),
    "permanent": Choice(
        "It did not happen, and must not be tried again",
        "The provider shows nothing, and it is no longer wanted.",
        "FAILED",
        permanent=True,
    ),
    "unknown": Choice("I cannot tell", "You looked, and found no answer.", "AMBIGUOUS"),
}
# Under a name of its own, so that a form that was filled in for a doubt never replaces a result.
CORRECTED = "corrected"
CORRECTION = Choice(
    "It happened, with another result", "The stored result is missing or wrong.", "COMMITTED"
)


def label_of(given: ResolutionInput) -> str:
    said = given.outcome, given.permanent
    return next(c.label for c in CHOICES.values() if (c.outcome, c.permanent) == said)
