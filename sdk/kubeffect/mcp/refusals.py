"""Errors that the protocol itself places before the tool. `http_client` has those of HTTP.

JSON-RPC's own codes are not among them. SDKs also use those for a result that fails its schema,
and for an error that a tool passes on from a request of its own.
"""

from mcp.types import (
    CLIENT_CAPABILITIES_META_KEY,
    HEADER_MISMATCH,
    PROTOCOL_VERSION_META_KEY,
    UNSUPPORTED_PROTOCOL_VERSION,
    URL_ELICITATION_REQUIRED,
    ErrorData,
    JSONRPCRequest,
)

from kubeffect.api.base import Json
from kubeffect.mcp.messages import meta_of, object_at


def is_before_tool(error: ErrorData, request: JSONRPCRequest, *, over_http: bool) -> bool:
    data = object_at(error.data)
    if error.code == URL_ELICITATION_REQUIRED:
        return isinstance(asked := data.get("elicitations"), list) and bool(asked)
    # In the revisions with a handshake, a server may use the other two codes for anything.
    if (revision := meta_of(request.params).get(PROTOCOL_VERSION_META_KEY)) is None:
        return False
    if error.code == UNSUPPORTED_PROTOCOL_VERSION:
        return isinstance(supported := data.get("supported"), list) and revision not in supported
    return error.code == HEADER_MISMATCH and over_http


def is_for_client(error: ErrorData, request: JSONRPCRequest, initialize: Json) -> bool:
    """Whether the client acts on it by itself, which it does only if it arrives as an error."""
    meta = meta_of(request.params)
    if error.code == URL_ELICITATION_REQUIRED:
        offered = meta.get(CLIENT_CAPABILITIES_META_KEY, initialize.get("capabilities"))
        return "url" in object_at(offered, "elicitation")
    return error.code == UNSUPPORTED_PROTOCOL_VERSION and PROTOCOL_VERSION_META_KEY in meta
