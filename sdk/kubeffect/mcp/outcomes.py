"""Telling a model, and a program, what became of a call."""

import json
from dataclasses import dataclass, field
from typing import Self

from kubeffect.api.base import Json
from kubeffect.core.agents import CallOutcome
from kubeffect.errors import (
    AgentOutcome,
    ArgumentsMismatch,
    EffectError,
    LedgerUnavailable,
    is_safe_to_retry,
)
from kubeffect.mcp.messages import with_meta

OUTCOME_KEY = "io.kubeffect/outcome"

_NO_WAY_ROUND = "Do not try it again with other arguments or another tool."
_ASK = "Call kubeffect_reconcile to have it checked, or tell a person."
_ADVICE: dict[str, str] = {
    CallOutcome.COMMITTED: "It has happened.",
    CallOutcome.CONFIRMED: "It has happened, and a verifier has confirmed that.",
    CallOutcome.UNCONFIRMED: (
        f"It was reported as done, but no verifier has confirmed that. {_NO_WAY_ROUND} {_ASK}"
    ),
    CallOutcome.CONFLICT: f"The evidence about it conflicts. {_NO_WAY_ROUND} Tell a person.",
    CallOutcome.RUNNING: f"It is still running. {_NO_WAY_ROUND} Call kubeffect_status later.",
    CallOutcome.UNKNOWN: f"Nobody knows whether it happened. {_NO_WAY_ROUND} {_ASK}",
    CallOutcome.GIVEN_UP: (
        f"Nobody knows whether it happened, and nobody will look. {_NO_WAY_ROUND} Carry on with "
        "the rest, and say that this is uncertain."
    ),
    CallOutcome.AWAITING_APPROVAL: (
        "It has not run, and waits for a person's approval. Once it has that, make the same call."
    ),
    CallOutcome.DENIED: f"It has not run, since a person denied it. {_NO_WAY_ROUND}",
    CallOutcome.FAILED: "It did not happen, and may be called again.",
    CallOutcome.HISTORY_FULL: "It did not happen, and takes no more attempts. Tell a person.",
    CallOutcome.PERMANENTLY_REFUSED: (
        "It did not happen, and these arguments are refused for good. Do not repeat them."
    ),
}
_OBSERVED: dict[AgentOutcome, str] = {
    "done": "It has happened.",
    "did_not_run": "It did not happen.",
    "not_sure_if_saved": "Nobody knows whether it happened.",
}


@dataclass(frozen=True)
class ToolOutcome:
    outcome: AgentOutcome
    reason: str
    message: str
    effect: str | None = None
    details: Json = field(default_factory=dict)

    @classmethod
    def of(
        cls, standing: CallOutcome, effect: str | None, preface: str = "", **details: object
    ) -> Self:
        message = f"{preface} {_ADVICE[standing]}".lstrip()
        return cls(standing.outcome, standing.value, message, effect, details)

    @classmethod
    def of_observed(
        cls, standing: CallOutcome, effect: str | None, preface: str = "", **details: object
    ) -> Self:
        """For a call under `mode: Observe`. It speaks of this one call, and not of its key."""
        message = (
            f"{preface} {_OBSERVED[standing.outcome]} This call was not protected, since its "
            "policy only observes: a repeat would be sent again."
        ).lstrip()
        facts = details | {"protected": False}
        return cls(standing.outcome, standing.value, message, effect, facts)

    @classmethod
    def of_refusal(cls, error: EffectError) -> Self:
        """The library's words are for developers, and may name another action or a command."""
        if isinstance(error, ArgumentsMismatch):
            message = "Its key belongs to a different call, so it was not sent. Tell a person."
        elif isinstance(error, LedgerUnavailable):
            message = "The record of calls cannot be reached, so this one was not sent."
        else:
            message = _ADVICE.get(error.reason, error.args[0])
        return cls(error.agent_outcome, error.reason, message, error.name)

    def to_dict(self) -> Json:
        return {
            "outcome": self.outcome,
            "safe_to_retry": is_safe_to_retry(self.outcome, self.reason),
            "effect": self.effect,
            "reason": self.reason,
            "message": self.message,
            **self.details,
        }

    def on(self, result: Json | None = None) -> Json:
        """The result with this added. `structuredContent` is the tool's, and stays as it is."""
        result, said = result or {}, self.to_dict()
        return with_meta(result, {OUTCOME_KEY: said}) | {
            "resultType": "complete",
            "content": [*result.get("content", ()), text_content(json.dumps({"kubeffect": said}))],
            "isError": result.get("isError") is True or self.outcome != "done",
        }


def text_content(words: str) -> Json:
    return {"type": "text", "text": words}


def refused(reason: str, message: str) -> Json:
    """For a call that was neither claimed nor sent."""
    return ToolOutcome("did_not_run", reason, message).on()


def without_outcome(result: Json) -> Json:
    """Only the gateway may state an outcome."""
    meta = result.get("_meta")
    if not isinstance(meta, dict):
        return result
    return result | {"_meta": {key: value for key, value in meta.items() if key != OUTCOME_KEY}}
