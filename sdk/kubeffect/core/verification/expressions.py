"""Which of a verifier's fields are CEL, and what each of them can see."""

from functools import lru_cache

from kubeffect.api.observation import Binding
from kubeffect.api.verifier import Criteria, VerifierSpec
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


def sources_of(spec: VerifierSpec) -> dict[str, Criteria]:
    """By their paths. A valid spec has one, or none if its own pod does the reading."""
    return {f"spec.{kind}": source for kind, source in spec if isinstance(source, Criteria)}


def expressions_of(source: Criteria) -> dict[str, str]:
    return {field: text for field, text in source.to_dict().items() if field in VARIABLES}


@lru_cache(maxsize=128)  # The checks of a Job all have the same.
def expression(field: str, source: str, *, loose: bool = False) -> Program:
    program = Program(field, source, VARIABLES[field], loose=loose)
    if field == "finalityFor" and program.used and "body" not in program.used:
        raise program.error(
            "must read from body what the refusal itself carries. As it is, an earlier attempt's "
            "refusal would count for each later attempt"
        )
    return program


def optional_expression(field: str, source: str | None, *, loose: bool = False) -> Program | None:
    return None if source is None else expression(field, source, loose=loose)
