"""A tool's result as it is stored, and as a later caller gets it."""

import json
from typing import Any

from mcp.types import CallToolResult
from pydantic import ValidationError

from kubeffect.api.base import Json
from kubeffect.api.effect import MAX_RESULT_BYTES
from kubeffect.mcp.messages import object_at
from kubeffect.mcp.outcomes import text_content
from kubeffect.mcp.schemas import violation

# Tells the server's own result from one that a verifier, a person or other code has recorded.
_WRAPPER = "mcpResult"


def is_final(result: Json) -> bool:
    """Whether this is a tool's last word, and not a question or a handle on work to come."""
    try:
        parsed = CallToolResult.model_validate(result, by_name=False)
    except ValidationError:
        return False
    is_plain = isinstance(result.get("isError", False), bool)
    return parsed.result_type == "complete" and is_plain and "task" not in result


def stored(result: Json) -> Json:
    """Content usually repeats the structured part, so it is the first to go."""
    for names in (("content", "structuredContent"), ("structuredContent",)):
        kept = {_WRAPPER: {name: result[name] for name in names if name in result}}
        if len(json.dumps(kept, separators=(",", ":"))) <= MAX_RESULT_BYTES:
            return kept
    return {_WRAPPER: {}}


def replay(data: Any, listed: Json | None) -> tuple[Json, str]:
    """A result that the tool's output schema admits, and what to say about it."""
    schema = (listed or {}).get("outputSchema")
    own = data.get(_WRAPPER) if isinstance(data, dict) else None
    if not (isinstance(own, dict) and is_final({"content": []} | own)):
        own = {} if data is None else _as_result(data, schema)
    if "content" not in own and "structuredContent" in own:
        own = own | {"content": [text_content(json.dumps(own["structuredContent"]))]}
    result = {"content": own.get("content", [])}
    note = "This call was made before, and was not sent again."
    if not own:
        note += " Its result was not stored."
    structured = own.get("structuredContent")
    fits = isinstance(structured, dict) if schema is None else not violation(schema, structured)
    if fits and "structuredContent" in own:
        result["structuredContent"] = structured
    elif schema is not None:
        # Only an error is excused from the schema, and data is never made up to fit it.
        result["isError"] = True
        note += " It is flagged as an error only for lack of a result in the tool's format."
    return result, note


def _as_result(data: object, schema: object) -> Json:
    """For any JSON that was seeded, or that a verifier, a person or other code has recorded."""
    # Python's SDK gives this schema to a tool that returns anything but an object.
    is_wrapped = object_at(schema, "properties").keys() == {"result"} and violation(schema, data)
    return {
        "content": [text_content(data if isinstance(data, str) else json.dumps(data))],
        "structuredContent": {"result": data} if is_wrapped else data,
    }
