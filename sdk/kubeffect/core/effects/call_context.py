"""What a caller says about a call, beside its arguments. It is no part of the call's identity."""

import json
from collections.abc import Mapping

from kubeffect.api.base import Json
from kubeffect.api.effect import MAX_CONTEXT_BYTES
from kubeffect.core.effects.arguments import plain
from kubeffect.errors import InvalidCall


def checked(values: Mapping[str, object]) -> Json:
    """A copy as plain data, which is known to fit in a claim."""
    try:
        context: Json = plain(dict(values))
        size = len((to_text(context) or "").encode())
    except UnicodeEncodeError:
        raise _invalid("it holds a lone surrogate. Decode its source as UTF-8") from None
    except ValueError as error:
        raise _invalid(f"{error}. Give it JSON data, such as ids and names") from None
    if size > MAX_CONTEXT_BYTES:
        raise _invalid(
            f"it takes {size:,} bytes as JSON, and the limit is {MAX_CONTEXT_BYTES:,}. "
            "Give it ids, and keep the rest in your own database"
        )
    return context


def to_text(context: Json) -> str | None:
    """As text, because a merge patch would round its numbers and drop its nulls."""
    if not context:
        return None
    return json.dumps(
        context, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=str
    )


def from_text(text: str | None) -> Json:
    try:
        context = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return {}  # Another client wrote it, and the rest of the record is still worth reading.
    return context if isinstance(context, dict) else {}


def _invalid(why: str) -> InvalidCall:
    return InvalidCall(f"This context cannot be stored: {why}.", reason="InvalidContext")
