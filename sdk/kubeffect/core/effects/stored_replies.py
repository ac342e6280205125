"""The result that the HTTP proxy stores: the upstream's reply."""

from typing import Annotated

from pydantic import Base64Bytes, BaseModel, Field, ValidationError


class StoredReply(BaseModel):
    """A stored format, which docs/reference/proxy.md specifies."""

    status: int = Field(ge=200, le=299)
    headers: dict[str, Annotated[str, Field(pattern=r"^[\x01-\x09\x0e-\xff]*$")]]
    body: str = ""
    base64: Base64Bytes = b""
    caller: str | None = None
    """A late success may leave its reply on a record whose latest attempt is another's."""


class _Result(BaseModel):
    reply: StoredReply = Field(alias="kubeffect.io/reply")


def in_words(result: str) -> str:
    """For a person. Any other result than a stored reply is given back as it is."""
    if (stored := stored_reply(result)) is None:
        return result
    body = f"{len(stored.base64):,} bytes" if stored.base64 else stored.body or "no body"
    return f"HTTP {stored.status}: {' '.join(body.split())}"


def stored_reply(result: str) -> StoredReply | None:
    try:
        return _Result.model_validate_json(result).reply
    except ValidationError:
        return None  # A verifier or a person gave it.
