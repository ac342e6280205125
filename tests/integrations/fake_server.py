"""Servers on loopback that fail in each way that a socket can, and note what they saw."""

import json
import socket
import struct
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

# Too long to fit in a DNS query, so it fails without one.
UNRESOLVABLE = "http://" + f"{'a' * 60}." * 5 + "invalid"
SECRET = "s3cr3t"


@contextmanager
def refusing():
    """Bound, so that nobody else gets the port, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@contextmanager
def never_accepting():
    """Its queue is full, so a connection times out."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ExitStack() as stack:
        stack.enter_context(socket.create_connection(listener.getsockname()))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def answer(status=200, body=None, **headers):
    def reply(handler):
        handler.read_body()
        payload = json.dumps(
            body or {"id": "re_1", "object": "refund", "status": "succeeded"}
        ).encode()
        handler.send_response(status)
        for name, value in {"Content-Length": len(payload), **headers}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(payload)

    return reply


def declined(code):
    """As Stripe declines a card."""
    error = {"type": "card_error", "code": "card_declined", "decline_code": code, "message": SECRET}
    return answer(402, {"error": error})


def reset_before_body(handler):
    handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    handler.rfile.close()
    handler.connection.close()


def reset_after_body(handler):
    handler.read_body()
    reset_before_body(handler)


def cut_short(handler):
    """A success, of which only the beginning arrives."""
    answer(**{"Content-Length": 9999})(handler)


def reset_and_stop_listening(handler):
    handler.server.stop_listening()
    reset_after_body(handler)


def hang(handler):
    handler.read_body()
    handler.server.released.wait()


class Server(ThreadingHTTPServer):
    """Gives each request the next of `replies`, and then 200."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.seen = [], []
        self.released = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def stop_listening(self):
        self.shutdown()
        self.socket.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Connections are broken on purpose."""


class _Handler(BaseHTTPRequestHandler):
    timeout = 20

    def do_POST(self):
        self.seen = SimpleNamespace(method=self.command, path=self.path, headers=self.headers)
        self.server.seen.append(self.seen)
        (self.server.replies.pop(0) if self.server.replies else answer())(self)

    do_GET = do_PUT = do_DELETE = do_POST

    def read_body(self):
        self.seen.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            self.seen.body += self.rfile.read(size + 2)[:-2]
        if self.headers["Transfer-Encoding"]:
            self.rfile.readline()

    def log_message(self, *_):
        pass
