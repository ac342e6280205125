"""A policy's rules, each compiled once."""

from collections.abc import Sequence
from functools import lru_cache

from kubeffect.api.policy import Rule
from kubeffect.core.cel.program import CelError, Program
from kubeffect.core.messages.diagnostic import Diagnostic

VARIABLES = ("args", "action", "user", "context")

Compiled = tuple[dict[int, Program], dict[int, Diagnostic]]
"""The conditions, and the errors of those that do not compile, by the rule's index."""


def compiled(rules: Sequence[Rule]) -> Compiled:
    """Raises `ImportError` if the rules need CEL and it is missing."""
    return _compile(tuple(rule.when for rule in rules))


# By their text, because callers read the same policy again every few seconds.
@lru_cache(maxsize=256)
def _compile(conditions: tuple[str | None, ...]) -> Compiled:
    programs, errors = {}, {}
    for index, when in enumerate(conditions):
        try:
            if when is not None:
                programs[index] = Program(f"rules[{index}]", when, VARIABLES)
                programs[index].require_condition()
        except CelError as error:
            errors[index] = error.diagnostic(f"spec.rules[{index}].when")
    return programs, errors
