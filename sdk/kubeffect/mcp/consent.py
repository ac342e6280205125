"""Whether the person said yes to all that the server asked them during a call.

A tool that was refused its confirmation often returns an ordinary result, such as "Cancelled".
Nothing in that result tells it from a success.
"""

from collections.abc import Collection

from mcp.types import JSONRPCMessage, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse

from kubeffect.api.base import Json
from kubeffect.mcp.forms import is_yes
from kubeffect.mcp.messages import CANCELLED, object_at

_ELICIT = "elicitation/create"


class Consent:
    """For one call."""

    def __init__(self) -> None:
        self.was_refused = False
        self._without_a_yes: dict[str, Json] = {}

    @property
    def is_given(self) -> bool:
        return not (self.was_refused or self._without_a_yes)

    def note_questions(self, result: Json) -> None:
        """From a result that asks for input."""
        for name, question in object_at(result, "inputRequests").items():
            if isinstance(question, dict) and question.get("method") == _ELICIT:
                self._without_a_yes[name] = question

    def note_answers(self, params: Json) -> None:
        """From a request of the client's, which may answer what an earlier call was asked."""
        for name, answer in object_at(params, "inputResponses").items():
            if name in self._without_a_yes or (isinstance(answer, dict) and "action" in answer):
                question = self._without_a_yes.pop(name, {})
                if not is_yes(question, answer):
                    self._without_a_yes[name] = question


class OpenQuestions:
    """Those that a server asks by requests of its own, as before the revision 2026-07-28.

    Such a question does not name its call, so it may be that of any which was open when it came.
    """

    def __init__(self) -> None:
        self._open: dict[object, tuple[Json, set[Consent]]] = {}

    def from_server(self, message: JSONRPCMessage, calls: Collection[Consent]) -> None:
        if isinstance(message, JSONRPCRequest) and message.method == _ELICIT and calls:
            self._close(message.id, None)
            self._open[str(message.id)] = ({"params": message.params}, set(calls))
        elif isinstance(message, JSONRPCNotification) and message.method == CANCELLED:
            self._close((message.params or {}).get("requestId"), None)

    def from_client(self, message: JSONRPCMessage) -> None:
        if not isinstance(message, JSONRPCRequest | JSONRPCNotification):
            answer = message.result if isinstance(message, JSONRPCResponse) else None
            self._close(message.id, answer)

    def end(self, call: Consent) -> None:
        """A question that no other call can have asked was this one's, and got no answer."""
        for question_id, (_, calls) in list(self._open.items()):
            if calls == {call}:
                self._close(question_id, None)
            calls.discard(call)

    def _close(self, question_id: object, answer: object) -> None:
        question, calls = self._open.pop(str(question_id), ({}, set()))
        if not is_yes(question, answer):
            for call in calls:
                call.was_refused = True
