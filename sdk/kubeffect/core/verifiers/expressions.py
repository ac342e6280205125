"""Which of a verifier's fields are CEL, and what each of them can see."""

from kubeffect.api.observation import Binding
from kubeffect.core.cel.program import Program

OF_ATTEMPT = tuple(Binding(action="", key="", attempt_id="", idempotency_key="").variables())
_OF_PAGE = (*OF_ATTEMPT, "body")
_OF_RECORD = (*_OF_PAGE, "record")

VARIABLES = {
    "requestBody": (*OF_ATTEMPT, "cursor"),
    **dict.fromkeys(("records", "next", "cursor", "finalityRef", "finalityFor"), _OF_PAGE),
    "complete": (*_OF_PAGE, "status", "headers"),
    **dict.fromkeys(("select", "pending", "match", "result"), _OF_RECORD),
}


def expression(field: str, source: str, *, loose: bool = False) -> Program:
    return Program(field, source, VARIABLES[field], loose=loose)


def optional_expression(field: str, source: str | None, *, loose: bool = False) -> Program | None:
    return None if source is None else expression(field, source, loose=loose)
