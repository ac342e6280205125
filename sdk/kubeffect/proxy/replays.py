"""The reply that is stored with a commit, and what a repeat gets of it."""

import base64
import json
import re
import zlib
from collections.abc import Iterator
from typing import Annotated
from urllib.parse import quote

from pydantic import Base64Bytes, BaseModel, Field, ValidationError

from kubeffect.api.effect import MAX_RESULT_BYTES, Effect
from kubeffect.core.effects import history
from kubeffect.core.effects.callers import Caller
from kubeffect.core.effects.secrets import is_credential_header
from kubeffect.proxy import headers
from kubeffect.proxy.headers import Headers
from kubeffect.proxy.messages import Reply, Request
from kubeffect.proxy.problems import Cause, Problem

# Any other could be a credential.
STORED_HEADERS = frozenset(
    {
        "content-disposition",
        "content-encoding",
        "content-language",
        "content-location",
        "content-type",
        "etag",
        "last-modified",
        "location",
        "request-id",
        "x-request-id",
    }
)
_SHORTEST_CREDENTIAL = 8


class _StoredReply(BaseModel):
    """A stored format, which docs/reference/proxy.md specifies."""

    status: int = Field(ge=200, le=299)
    headers: dict[str, Annotated[str, Field(pattern=r"^[\x01-\x09\x0e-\xff]*$")]]
    body: str = ""
    base64: Base64Bytes = b""
    caller: str | None = None
    """A late success may leave its reply on a record whose latest attempt is another's."""


class _Result(BaseModel):
    reply: _StoredReply = Field(alias="kubeffect.io/reply")


class NotStored(ValueError):
    pass


def to_result(reply: Reply, request: Request, caller: Caller | None) -> str:
    """Raises `NotStored`, with the cause."""
    if caller and not caller.credentials:
        raise NotStored("the request had none of the headers in `callers`")
    too_large = NotStored(f"it takes more than {MAX_RESULT_BYTES:,} bytes")
    if reply.rest is not None or len(reply.body) > MAX_RESULT_BYTES:
        raise too_large
    kept = {name: value for name, value in reply.headers if name in STORED_HEADERS}
    body = reply.body
    if (unpacked := _unpacked(body, kept.get("content-encoding", ""))) is not None:
        body = unpacked
        del kept["content-encoding"]
    shown = "\n".join([body.decode("latin-1"), *kept.values()])
    if any(secret in shown for secret in _credentials([*request.headers, *reply.headers])):
        raise NotStored("it repeats a credential or a cookie")
    stored = {"status": reply.status, "headers": kept} | (
        {"caller": caller.hashed} if caller else {}
    )
    try:
        stored["body"] = body.decode()
    except UnicodeError:
        stored["base64"] = base64.b64encode(body).decode()
    result = json.dumps({"kubeffect.io/reply": stored}, ensure_ascii=False, separators=(",", ":"))
    if len(result.encode()) > MAX_RESULT_BYTES:
        raise too_large
    return result


def replay(effect: Effect, caller: Caller | None) -> Reply:
    """For a key that is committed. Raises a `Problem` if it has nothing for this caller."""
    name, result = effect.metadata.name, history.stored_result(effect)
    stored = _stored_reply(result) if result is not None else None
    owner = (stored and stored.caller) or effect.spec.attempt.caller
    if caller and owner and not caller.matches(owner):
        raise Problem.of_other_caller(name)
    # A record that names no caller, as a seeded one, could be anybody's.
    if result is None or (caller and not (owner and caller.credentials)):
        detail = "It was not sent again, and no reply is stored for it. Take it as done."
        raise Problem(Cause.ALREADY_DONE, detail, "done", effect=name)
    if stored is None:
        status, fields, body = 200, [("content-type", "application/json")], result.encode()
    else:
        fields = [each for each in stored.headers.items() if each[0] in STORED_HEADERS]
        status, body = stored.status, stored.body.encode() or stored.base64
    return Reply(status, [*fields, headers.REPLAYED], body, "replayed")


def _stored_reply(result: str) -> _StoredReply | None:
    try:
        return _Result.model_validate_json(result).reply
    except ValidationError:
        return None  # A verifier or a person gave it.


def _unpacked(body: bytes, encoding: str) -> bytes | None:
    """A repeat may come from a client that cannot unpack it. It stops once past the limit."""
    if encoding.lower() not in ("gzip", "x-gzip", "deflate"):
        return None
    unpacker = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS)  # With either header.
    try:
        unpacked = unpacker.decompress(body, MAX_RESULT_BYTES + 1)
    except zlib.error:
        return None
    is_whole = unpacker.eof and not unpacker.unused_data
    return unpacked if is_whole or len(unpacked) > MAX_RESULT_BYTES else None


def _credentials(fields: Headers) -> Iterator[str]:
    """Each as a reply may spell it."""
    for name, value in fields:
        if not is_credential_header(name):
            continue
        if "cookie" in name:
            cookies = value.split(";")[: 1 if name == "set-cookie" else None]
            found = [cookie.partition("=")[2].strip(' "') for cookie in cookies]
        else:
            found = [value, re.sub(r"^\S+\s+", "", value)]  # Without a scheme, such as Bearer.
        for secret in found:
            if len(secret) >= _SHORTEST_CREDENTIAL:
                as_json = json.dumps(secret)[1:-1]
                yield from (secret, as_json, as_json.replace("/", "\\/"), quote(secret, safe=""))
