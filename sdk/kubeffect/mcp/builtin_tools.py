"""The tools that the gateway adds. They read and ask: none resolves, approves or executes."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from kubeffect.api.base import Json
from kubeffect.api.effect import Effect
from kubeffect.core import agents
from kubeffect.core.effects.transitions import known_state
from kubeffect.core.verification.evidence import open_request
from kubeffect.errors import AgentOutcome, InvalidCall, LedgerUnavailable
from kubeffect.mcp.outcomes import ToolOutcome, text_content
from kubeffect.mcp.records import Records

log = logging.getLogger("kubeffect")

_UNPROTECTED = (
    "Calls under this key were only observed, and not protected: more than one may have been sent."
)
_ABOUT_A_RUN: dict[AgentOutcome, str] = {
    "done": "Every step has happened, and is confirmed.",
    "needs_review": "Nothing has happened. A step waits for approval, or will not be tried again.",
    "not_sure_if_saved": "Some of it may have happened. Do not do it again. Tell a person.",
    "did_not_run": "Nothing has happened, and it may be run again.",
}


@dataclass(frozen=True)
class BuiltinTool:
    name: str
    description: str
    subject: str
    """Its one argument, which is a name or a key."""
    handler: Callable[[Records, str], Awaitable[ToolOutcome | None]]
    is_read_only: bool = True

    def listing(self) -> Json:
        argument = {"type": "string", "description": f"The {self.subject}'s name, or its key."}
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": {
                "type": "object",
                "properties": {self.subject: argument},
                "required": [self.subject],
                "additionalProperties": False,
            },
            "annotations": {"readOnlyHint": self.is_read_only, "destructiveHint": False},
        }

    async def call(self, records: Records, arguments: Json) -> Json:
        name = arguments.get(self.subject)
        if not isinstance(name, str) or len(arguments) > 1:
            return _no_answer(f"Pass `{self.subject}`, as text, and nothing else.")
        try:
            outcome = await self.handler(records, name)
        except InvalidCall:
            outcome = None
        except LedgerUnavailable as error:
            log.error("%s", error)
            return _no_answer("The record of calls cannot be reached. Ask again later.")
        if outcome is None:
            return _no_answer(f"This gateway can show no {self.subject} with that name or key.")
        # The question was answered, whatever the answer.
        return outcome.on() | {"isError": False, "structuredContent": outcome.to_dict()}


def _no_answer(why: str) -> Json:
    """It has no outcome, since `did_not_run` would be taken for the Effect's."""
    said = f"{why} This says nothing about whether anything happened."
    return {"resultType": "complete", "content": [text_content(said)], "isError": True}


async def _outcome(
    records: Records, effect: Effect, preface: str = "", **details: object
) -> ToolOutcome:
    now = records.now()
    facts = {"action": effect.spec.action, "state": known_state(effect, now).value, **details}
    was_observed = effect.status.observed or effect.spec.attempt.would_refuse
    if was_observed or await records.observes(effect.spec.action):
        preface, facts = f"{_UNPROTECTED} {preface}".rstrip(), facts | {"protected": False}
    return ToolOutcome.of(agents.standing(effect, now), effect.metadata.name, preface, **facts)


async def _status(records: Records, name: str) -> ToolOutcome | None:
    effect = await records.find(name)
    return await _outcome(records, effect) if effect else None


async def _reconcile(records: Records, name: str) -> ToolOutcome | None:
    if (effect := await records.find(name)) is None:
        return None
    effect = await records.ask_for_check(effect)
    effect = await records.wait_while(effect, lambda e: open_request(e) is not None)
    if open_request(effect) is not None:
        return await _outcome(records, effect, "A check was asked for, and has not answered yet.")
    answer = effect.status.last_handled_reconcile
    check = answer and {"verdict": answer.verdict.value, "reason": answer.reason}
    return await _outcome(records, effect, check=check)


async def _run_outcome(records: Records, name: str) -> ToolOutcome | None:
    if (found := await records.find_run(name)) is None:
        return None
    run, outcome = found
    for_agent, transaction = outcome.agent_outcome, outcome.transaction_outcome.value
    details = {"run": run, "transaction_outcome": transaction}
    return ToolOutcome(for_agent, outcome.reason or "", _ABOUT_A_RUN[for_agent], details=details)


BUILTIN_TOOLS = {
    tool.name: tool
    for tool in (
        BuiltinTool(
            "kubeffect_status",
            "Says whether an earlier tool call took effect: done, needs_review, "
            "not_sure_if_saved or did_not_run. Give the `effect` from that call's result.",
            "effect",
            _status,
        ),
        BuiltinTool(
            "kubeffect_reconcile",
            "Has a verifier look whether a call that is not_sure_if_saved took effect, and says "
            "what is known then. It never makes the call again.",
            "effect",
            _reconcile,
            is_read_only=False,
        ),
        BuiltinTool(
            "kubeffect_run_outcome",
            "Says what is known of a run, which is several calls that belong together: done, "
            "needs_review, not_sure_if_saved or did_not_run.",
            "run",
            _run_outcome,
        ),
    )
}
