"""The gateway's file: which tools are protected, which pass through, and what the server gets."""

import re
from collections.abc import Iterator
from datetime import timedelta
from string import Formatter
from typing import Annotated, Literal

from pydantic import Field, StrictBool

from kubeffect.api.base import Json, Model
from kubeffect.api.times import Duration
from kubeffect.core.effects import call_context
from kubeffect.core.effects.idempotency import AdoptedKeyTemplate, KeyFormat
from kubeffect.core.effects.keys import KeyTemplate, check_action
from kubeffect.errors import InvalidCall
from kubeffect.manifests import settings_file
from kubeffect.manifests.files import BadManifest
from kubeffect.manifests.settings_file import HEADER_NAME, Timeout

BUILTIN_PREFIX = "kubeffect_"

_VARIABLE = re.compile("[A-Za-z_][A-Za-z0-9_]*")

ErrorTexts = tuple[Annotated[str, Field(min_length=1, max_length=256)], ...]


class Tool(Model):
    name: str = Field(min_length=1, max_length=256)
    action: str | None = None
    key: str | None = None
    ignore: tuple[str, ...] = ()
    timeout: Timeout | None = None
    not_executed_errors: ErrorTexts = ()
    permanent_errors: ErrorTexts = ()
    idempotency_key: str | None = None
    idempotency_format: KeyFormat = "hex"
    context: Json = Field(default_factory=dict)
    pass_through: StrictBool = False


class ServerAccess(Model):
    environment: tuple[str, ...] = ()
    headers_from_environment: dict[str, str] = Field(default_factory=dict)


class GatewayConfig(Model):
    tools: tuple[Tool, ...]
    unnamed_tools: Literal["Refuse", "PassThrough"] = "Refuse"
    timeout: Timeout = timedelta(seconds=45)
    wait_for_verifier: Annotated[Duration, Field(le=timedelta(minutes=10))] = timedelta(seconds=10)
    context: Json = Field(default_factory=dict)
    server: ServerAccess = ServerAccess()

    @property
    def actions(self) -> set[str]:
        return {tool.action for tool in self.tools if tool.action}

    def for_call(self, tool: Tool) -> Tool:
        """With what the config says of every tool."""
        return tool.replace(
            timeout=tool.timeout or self.timeout, context=self.context | tool.context
        )

    def tool(self, name: str) -> Tool | None:
        """How the server's tool of this name is called. `None` means that it is refused."""
        for tool in self.tools:
            # A lenient server would take `Refund ` for `refund`.
            if folded(tool.name) == folded(name):
                return tool if tool.name == name else None
        if self.unnamed_tools == "Refuse" or folded(name).startswith(BUILTIN_PREFIX):
            return None
        return Tool.model_construct(name=name, pass_through=True)


def folded(name: str) -> str:
    return name.strip().casefold()


def load(file: str) -> GatewayConfig:
    document = settings_file.read(file, "List the server's tools under `tools:`.")
    config = document.as_model(GatewayConfig)
    if problems := [
        *_tool_problems(config),
        *_context_problems(config),
        *_server_problems(config.server),
    ]:
        raise BadManifest(*(document.diagnostic(*problem) for problem in problems))
    return config


def summary(config: GatewayConfig) -> Iterator[str]:
    for tool in config.tools:
        protected = f"protected as {tool.action}, with the key {tool.key}"
        yield f"{tool.name}: {'passed through' if tool.pass_through else protected}"
    yield f"Any other tool: {'refused' if config.unnamed_tools == 'Refuse' else 'passed through'}"


def _tool_problems(config: GatewayConfig) -> Iterator[tuple[str, str]]:
    first: dict[str, int] = {}
    for index, tool in enumerate(config.tools):
        path = f"tools[{index}]"
        if (earlier := first.setdefault(folded(tool.name), index)) != index:
            yield f"{path}.name", f"tools[{earlier}] has this name too. Remove one."
        if tool.name != tool.name.strip():
            yield f"{path}.name", "begins or ends with a space. Remove it."
        if folded(tool.name).startswith(BUILTIN_PREFIX):
            yield f"{path}.name", f"names that begin with {BUILTIN_PREFIX} are the gateway's own."
        if tool.pass_through:
            if tool.model_fields_set != {"name", "pass_through"}:
                yield path, "passThrough protects nothing. Remove it, or all else but the name."
        elif tool.action is None or tool.key is None:
            yield path, "give it an action and a key, or passThrough: true if it only reads."
        else:
            for field, message in _identity_problems(tool, tool.action, tool.key):
                yield f"{path}.{field}", message


def _identity_problems(tool: Tool, action: str, key: str) -> Iterator[tuple[str, str]]:
    try:
        check_action(action)
    except InvalidCall as error:
        yield "action", str(error)
    try:
        if tool.idempotency_key is not None:
            AdoptedKeyTemplate(tool.idempotency_key)
    except InvalidCall:
        yield "idempotencyKey", "name at least one argument, as in 'refund-{request_id}'."
    try:
        KeyTemplate(key)
    except InvalidCall as error:
        yield "key", str(error)
        return
    if not key.strip():
        yield "key", "is empty. Write it like 'refund:{request_id}'."
    in_key = [f"{field}." for _, field, _, _ in Formatter().parse(key) if field]
    for path in tool.ignore:
        if not all(path.split(".")):
            yield "ignore", f"{path!r} is not a path. Write it like 'note' or 'order.note'."
        elif any(field.startswith(f"{path}.") for field in in_key):
            yield "ignore", f"{path} is in the key, so it is part of the call's identity."


def _context_problems(config: GatewayConfig) -> Iterator[tuple[str, str]]:
    own = {f"tools[{i}].context": t.context for i, t in enumerate(config.tools) if t.context}
    for path, context in ({"context": config.context} | own).items():
        try:
            call_context.checked(config.context | context)
        except InvalidCall as error:
            yield path, str(error)
            return


def _server_problems(server: ServerAccess) -> Iterator[tuple[str, str]]:
    advice = "give a variable's name alone. Its value comes from the gateway's environment."
    for index, variable in enumerate(server.environment):
        if not _VARIABLE.fullmatch(variable):
            yield f"server.environment[{index}]", advice
    for header, variable in server.headers_from_environment.items():
        path = f"server.headersFromEnvironment.{header}"
        if not HEADER_NAME.fullmatch(header):
            yield path, "is not the name of a header."
        elif not _VARIABLE.fullmatch(variable):
            yield path, advice
