"""What a client has set up in its session, kept so that it can be set up again in a new one."""

from mcp.shared.inbound import MCP_PROTOCOL_VERSION_HEADER
from mcp.types import JSONRPCNotification, JSONRPCRequest

from kubeffect.api.base import Json

INITIALIZE = "initialize"
INITIALIZED = JSONRPCNotification(jsonrpc="2.0", method="notifications/initialized")


class Handshake:
    def __init__(self) -> None:
        self.initialize: JSONRPCRequest | None = None
        self.headers: dict[str, str] = {}
        self.settings: dict[str, JSONRPCRequest] = {}
        """The log level, and each subscription."""

    @property
    def params(self) -> Json:
        return (self.initialize.params if self.initialize else None) or {}

    def note(self, request: JSONRPCRequest, result: Json) -> None:
        """Takes in a request that succeeded."""
        resource = f"resource {(request.params or {}).get('uri')}"
        if request.method == INITIALIZE:
            self.initialize = request
            self.headers = {MCP_PROTOCOL_VERSION_HEADER: str(result.get("protocolVersion"))}
        elif request.method == "logging/setLevel":
            self.settings["log level"] = request
        elif request.method == "resources/subscribe":
            self.settings[resource] = request
        elif request.method == "resources/unsubscribe":
            self.settings.pop(resource, None)
