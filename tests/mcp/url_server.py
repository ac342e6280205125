"""A server at a URL, on no SDK, in the test's process. It runs no tool for an unknown session."""

import gzip
import json
import secrets
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SCHEMA = {
    "type": "object",
    "properties": {
        "payment": {"type": "string"},
        "amount": {"type": "integer"},
        "to": {"type": "array", "items": {"type": "string"}},
        "currency": {"type": "string", "default": "EUR"},
        "cc": {"type": ["string", "null"], "default": None},
        "options": {
            "type": "object",
            "properties": {"notify": {"type": "boolean", "default": False}},
            "default": {},
        },
    },
    "required": ["payment"],
}


class Handler(BaseHTTPRequestHandler):
    """A call's `_meta.reply` may give the arguments of `answer`."""

    def do_POST(self):
        server, session = self.server, self.headers["Mcp-Session-Id"]
        self.message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, params = self.message.get("method"), self.message.get("params", {})
        if method == "initialize" and session is None:
            server.sessions[session := secrets.token_hex(8)] = []
            result = {"protocolVersion": "2025-11-25", "capabilities": {}}
            return self.answer([{"result": result}], headers={"Mcp-Session-Id": session})
        if session not in server.sessions:
            error = {"code": -32001, "message": "Unknown session", "data": {"since": "restart"}}
            return self.answer([{"error": error}], server.status_for_unknown_session)
        server.sessions[session].append(method)
        if method is None or "id" not in self.message:
            return self.answer([], 202)
        if method == "tools/list":
            return self.answer([{"result": {"tools": server.tools}}])
        if method != "tools/call":
            return self.answer([{"result": {}}])
        server.calls.append(params | {"headers": self.headers})
        done = {"content": [{"type": "text", "text": f"call {len(server.calls)}"}]}
        return self.answer(**{"events": [{"result": done}]} | params["_meta"].get("reply", {}))

    def answer(self, events, status=200, headers=None, is_held=False):
        if is_held:
            self.server.release.wait(60)
        own = {"id": self.message.get("id")}
        messages = ({"jsonrpc": "2.0"} | ({} if "method" in e else own) | e for e in events)
        texts = [json.dumps(message).replace("<half>", r"\ud83d") for message in messages]
        is_stream = len(texts) > 1
        body = gzip.compress("".join(f"data: {t}\n\n" if is_stream else t for t in texts).encode())
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(body)))
        for header in (headers or {}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_error(405)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.sessions, self.calls, self.tools = {}, [], []
        self.status_for_unknown_session = 404
        self.release = threading.Event()

    def calls_for(self, payment):
        return [call for call in self.calls if call["arguments"].get("payment") == payment]


@contextmanager
def url_server():
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
