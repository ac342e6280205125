"""An API on loopback. It answers only once its proxy is stopping, and ends at once on SIGTERM."""

import os
import signal
import socket
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def proxy_listens():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 8080)) == 0


class Orders(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        while proxy_listens():
            time.sleep(0.2)
        self.send_response(201)
        self.send_header("Content-Length", "0")
        self.end_headers()


signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
ThreadingHTTPServer(("127.0.0.1", 3000), Orders).serve_forever()
