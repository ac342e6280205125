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
)

from kubeffect.api.base import Json
from kubeffect.mcp.messages import object_at


def is_before_tool(error: ErrorData) -> bool:
    if error.code == URL_ELICITATION_REQUIRED:
        return isinstance(asked := object_at(error.data).get("elicitations"), list) and bool(asked)
    return error.code in (HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION)


def is_for_client(error: ErrorData, envelope: Json, initialize: Json) -> bool:
    """Whether the client acts on it by itself, which it does only if it arrives as an error."""
    if error.code == URL_ELICITATION_REQUIRED:
        offered = envelope.get(CLIENT_CAPABILITIES_META_KEY, initialize.get("capabilities"))
        return "url" in object_at(offered, "elicitation")
    return error.code == UNSUPPORTED_PROTOCOL_VERSION and PROTOCOL_VERSION_META_KEY in envelope
