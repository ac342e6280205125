"""A payment provider that does what it is asked, every time that it is asked."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from kubeffect.api.base import Json


class Provider:
    def __init__(self) -> None:
        self.refunds: list[Json] = []
        self._replies_to_lose: set[str] = set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def lose_next_reply(self, payment_id: str) -> None:
        self._replies_to_lose.add(payment_id)

    def refunds_of(self, payment_id: str) -> list[Json]:
        return [refund for refund in self.refunds if refund["payment_id"] == payment_id]

    def _refund(self, request: Json) -> Json | None:
        refund = {"id": f"re_{len(self.refunds) + 1}", **request}
        self.refunds.append(refund)
        if request["payment_id"] in self._replies_to_lose:
            self._replies_to_lose.remove(request["payment_id"])
            return None
        return {"id": refund["id"], "amount": refund["amount"]}

    def _handler(self) -> type[BaseHTTPRequestHandler]:
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if reply := provider._refund(request):
                    self.reply(reply)

            def do_GET(self) -> None:
                (payment_id,) = parse_qs(urlsplit(self.path).query)["payment"]
                self.reply({"data": provider.refunds_of(payment_id), "has_more": False})

            def reply(self, body: Json) -> None:
                payload = json.dumps(body).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(payload)))
                self.end_headers()
                self.wfile.write(payload)

            def log_message(self, *_: object) -> None:
                """The story does the talking."""

        return Handler
