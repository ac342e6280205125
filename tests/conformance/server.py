"""What the conformance suite expects of a server. It prints its URL, then each tool it runs."""

import asyncio
import base64
import socket
import warnings

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http import EventMessage, EventStore


def text(words):
    return {"type": "text", "text": words}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Terms"}}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


BYTES = base64.b64encode(b"The suite decodes nothing.").decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
STRING = {"type": "string"}

CONTENTS = {
    "test_simple_text": [text("Hello")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [embedded("test://terms")],
    "test_multiple_content_types": [text("Three kinds"), IMAGE, embedded("test://terms")],
}
FORMS = {
    "test_elicitation": {"username": STRING, "email": STRING},
    "test_elicitation_sep1034_defaults": {
        "name": STRING | {"default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": STRING | {"enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
    "test_elicitation_sep1330_enums": {
        "untitledSingle": STRING | {"enum": ["option1", "option2"]},
        "titledSingle": STRING | {"oneOf": titled("value1", "value2")},
        "legacyEnum": STRING | {"enum": ["opt1", "opt2"], "enumNames": ["First", "Second"]},
        "untitledMulti": {"type": "array", "items": STRING | {"enum": ["option1", "option2"]}},
        "titledMulti": {"type": "array", "items": {"anyOf": titled("value1", "value2")}},
    },
}
SCHEMAS = {
    **{name: {} for name in (*CONTENTS, *FORMS)},
    "test_error_handling": {},
    "test_reconnection": {},
    "test_tool_with_logging": {},
    "test_tool_with_progress": {},
    "test_sampling": {"properties": {"prompt": STRING}},
    "test_elicitation": {"properties": {"message": STRING}},
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "$defs": {"address": {"type": "object", "properties": {"city": STRING}}},
        "properties": {"address": {"$ref": "#/$defs/address"}},
        "additionalProperties": False,
    },
}
PROMPTS = {
    "test_simple_prompt": lambda: text("Say hello."),
    "test_prompt_with_arguments": lambda arg1, arg2: text(f"Compare {arg1} and {arg2}."),
    "test_prompt_with_embedded_resource": lambda **given: embedded(given["resourceUri"]),
    "test_prompt_with_image": lambda: IMAGE,
}


async def call_tool(context, params):
    name, session, about = params.name, context.session, {"related_request_id": context.request_id}
    print(name, flush=True)
    if name in FORMS:
        form = {"type": "object", "properties": FORMS[name]}
        await session.elicit_form("Fill this in.", form, **about)
    elif name == "test_sampling":
        asked = types.SamplingMessage(role="user", content=text(params.arguments["prompt"]))
        await session.create_message([asked], max_tokens=100, **about)
    elif name == "test_reconnection" and context.close_sse_stream:
        await context.close_sse_stream()
    for step in (0, 50, 100):
        if name == "test_tool_with_logging":
            await session.send_log_message("info", f"{step}%", **about)
        elif name == "test_tool_with_progress":
            await session.report_progress(step, 100)
            await asyncio.sleep(0.05)  # The suite's client drops progress that comes with a result.
    content = CONTENTS.get(name, [text(f"{name} has run.")])
    return types.CallToolResult(content=content, is_error=name == "test_error_handling")


async def read_resource(_, params):
    is_binary = params.uri == "test://static-binary"
    body = {"mimeType": "image/png", "blob": BYTES} if is_binary else {"text": params.uri}
    return types.ReadResourceResult(contents=[{"uri": params.uri, "mimeType": "text/plain"} | body])


async def get_prompt(_, params):
    content = PROMPTS[params.name](**params.arguments or {})
    return types.GetPromptResult(messages=[{"role": "user", "content": content}])


def always(result):
    async def answer(*_):
        return result

    return answer


def described(name, **more):
    return {"name": name, "description": name.replace("_", " "), **more}


class Events(EventStore):
    """Lets a client resume a stream that the server has closed."""

    def __init__(self):
        self._events = []

    async def store_event(self, stream_id, message):
        self._events.append((stream_id, message))
        return str(len(self._events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        resumed, _ = self._events[int(last_event_id)]
        for index, (stream, message) in enumerate(self._events):
            if index > int(last_event_id) and stream == resumed and message is not None:
                await send_callback(EventMessage(message, str(index)))
        return resumed


def main():
    warnings.simplefilter("ignore")  # The suite tests logging and sampling, which are deprecated.
    tools = [described(name, inputSchema={"type": "object"} | s) for name, s in SCHEMAS.items()]
    resources = [described("terms", uri="test://static-text")]
    server = Server(
        "conformance",
        on_list_tools=always(types.ListToolsResult(tools=tools)),
        on_call_tool=call_tool,
        on_list_resources=always(types.ListResourcesResult(resources=resources)),
        on_read_resource=read_resource,
        on_subscribe_resource=always(types.EmptyResult()),
        on_unsubscribe_resource=always(types.EmptyResult()),
        on_list_prompts=always(types.ListPromptsResult(prompts=[*map(described, PROMPTS)])),
        on_get_prompt=get_prompt,
        on_completion=always(types.CompleteResult(completion={"values": []})),
        on_set_logging_level=always(types.EmptyResult()),
    )
    app = server.streamable_http_app(event_store=Events(), retry_interval=100)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    main()
