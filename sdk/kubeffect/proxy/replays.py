"""The reply that is stored with a commit, and what a repeat gets of it."""

import base64
import json
import zlib
from contextlib import suppress

from kubeffect.api.effect import MAX_RESULT_BYTES, Effect
from kubeffect.core.effects import callers, history
from kubeffect.core.effects.callers import Caller
from kubeffect.core.effects.stored_replies import stored_reply
from kubeffect.errors import AgentOutcome
from kubeffect.proxy import headers
from kubeffect.proxy.echoes import has_credential
from kubeffect.proxy.messages import Reply, Request
from kubeffect.proxy.problems import Cause, Problem

# Any other could be a credential.
STORED_HEADERS = frozenset(
    {
        "content-disposition",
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
# With gzip's or zlib's header, and with none, as some servers spell `deflate`.
_WINDOWS = (32 + zlib.MAX_WBITS, -zlib.MAX_WBITS)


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
    body = _unpacked(reply)
    if has_credential("\n".join([body.decode("latin-1"), *kept.values()]), request, reply):
        raise NotStored("it holds a credential or a cookie")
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


def replay(effect: Effect, caller: Caller | None, outcome: AgentOutcome) -> Reply:
    """For a key that is committed. Raises a `Problem` if it is another caller's."""
    name, result = effect.metadata.name, history.stored_result(effect)
    stored = stored_reply(result) if result is not None else None
    owner = (stored and stored.caller) or callers.of_result(effect)
    if caller and owner and not caller.matches(owner):
        raise Problem.of_other_caller(name)
    # A record that names no caller, as a seeded one, could be anybody's.
    if result is None or (caller and not (owner and caller.credentials)):
        detail = "It was not sent again, and no reply is stored for it."
        return Problem(Cause.ALREADY_DONE, detail, outcome, effect=name).reply()
    if stored is None:
        status, fields, body = 200, [("content-type", "application/json")], result.encode()
    else:
        fields = [each for each in stored.headers.items() if each[0] in STORED_HEADERS]
        status, body = stored.status, stored.body.encode() or stored.base64
    return Reply(status, [*fields, headers.REPLAYED], body, "replayed")


def _unpacked(reply: Reply) -> bytes:
    """What cannot be unpacked cannot be searched for credentials. It stops once past the limit."""
    encoding = headers.joined(reply.headers, "content-encoding").lower()
    if not reply.body or encoding in ("", "identity"):
        return reply.body
    for window in _WINDOWS if encoding in ("gzip", "x-gzip", "deflate") else ():
        unpacker = zlib.decompressobj(window)
        with suppress(zlib.error):
            body = unpacker.decompress(reply.body, MAX_RESULT_BYTES + 1)
            if len(body) > MAX_RESULT_BYTES or (unpacker.eof and not unpacker.unused_data):
                return body
    raise NotStored("its Content-Encoding cannot be unpacked")
