"""A proxy in front of the real API server, which logs requests and can lose them."""

import json
import threading
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from urllib3.util import wait_for_read

from kubeffect.store.kubernetes.client import Client

DROP_REQUEST = "drop the request"
DROP_REPLY = "drop the reply"


@dataclass
class Request:
    method: str
    path: str
    body: dict | None

    @property
    def writes_effect(self):
        return self.method != "GET" and "/effects" in self.path


class Proxy:
    """`before(request)` may return DROP_REQUEST, DROP_REPLY or a status to answer with.

    Or it returns a function that is given the stream, and answers instead of the API server.

    `after(request)` runs once the API server has acted. Either may block, to delay.
    """

    def __init__(self, token_kubeconfig):
        self.requests = []
        self.before = lambda request: None
        self.after = lambda request: None
        self.upstream = Client.connect(token_kubeconfig).config
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def kubeconfig(self, original):
        """A copy of a kubeconfig that has a token, pointed at this proxy."""
        config = yaml.safe_load(original.read_text())
        # Its authority stays, or each client would spend longer on loading the machine's.
        config["clusters"][0]["cluster"]["server"] = f"http://127.0.0.1:{self._server.server_port}"
        path = original.with_suffix(f".{self._server.server_port}")
        path.write_text(yaml.safe_dump(config))
        return path

    def fail_once(self, fault, when):
        """Returns a list that gains the request that was hit."""
        hit = []

        def before(request):
            if not hit and when(request):
                hit.append(request)
                return fault
            return None

        self.before = before
        return hit

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # One for each client's connection: a TLS handshake costs more than most requests.
        config = self.server.proxy.upstream
        self.upstream = HTTPSConnection(config.server.removeprefix("https://"), context=config.tls)
        with closing(self.upstream):
            super().handle()

    def forward(self):
        proxy = self.server.proxy
        payload = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, json.loads(payload) if payload else None)
        proxy.requests.append(request)
        fault = proxy.before(request)
        self.close_connection = fault in (DROP_REQUEST, DROP_REPLY)
        if fault == DROP_REQUEST:
            return
        if callable(fault):
            self.close_connection = True
            fault(self.wfile)
            return
        if isinstance(fault, int):
            self.send_response(fault)
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        if self.upstream.sock and wait_for_read(self.upstream.sock, 0):
            self.upstream.close()  # The API server has hung up. The request connects again.
        self.upstream.request(self.command, self.path, payload or None, dict(self.headers))
        response = self.upstream.getresponse()
        proxy.after(request)
        if fault != DROP_REPLY:
            self.relay(response)
        response.close()

    def relay(self, response):
        self.send_response_only(response.status)
        for header in ("Date", "Content-Type", "Content-Encoding"):
            if header in response.headers:
                self.send_header(header, response.headers[header])
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        while chunk := response.read1():
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_):
        pass
