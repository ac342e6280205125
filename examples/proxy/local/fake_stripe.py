"""Stands in for Stripe's payment intents. It ignores Idempotency-Key: each request is a charge."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY, READ_KEY = "sk_test_local", "rk_test_local"
CARD, DECLINED_CARD = "pm_card_visa", "pm_card_chargeDeclined"
PAGE = 2
"""Far below Stripe's, so that a reader must follow the cursor."""


class FakeStripe(ThreadingHTTPServer):
    """`faults` has what befalls an order's next request.

    That is `lose reply`, `hold reply` (until `release`), `stall` (it never acts), or a status.
    """

    daemon_threads = True

    def __init__(self, host: str = "127.0.0.1", port: int = 0) -> None:
        super().__init__((host, port), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.faults: dict[str, str | int] = {}
        self.requests: list[str] = []
        self.payments: list[dict] = []
        self.released = threading.Condition()
        self.answers_verifiers = threading.Event()
        self.answers_verifiers.set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def charges(self, order: str) -> int:
        return sum(
            each["metadata"]["order"] == order and each["status"] == "succeeded"
            for each in self.payments
        )

    def release(self) -> None:
        """Ends each held request, and answers verifiers again."""
        self.answers_verifiers.set()
        with self.released:
            self.released.notify_all()

    def close(self) -> None:
        self.release()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """Its clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    server: FakeStripe

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if not self._admits(KEY):
            return
        order, stripe = form["metadata[order]"], self.server
        with stripe.released:
            fault = stripe.faults.pop(order, None)
            stripe.requests.append(order)
            acts = fault in (None, "lose reply", "hold reply")
            payment = self._pay(form) if acts else None
            if fault in ("hold reply", "stall"):
                stripe.released.wait()
        if isinstance(fault, int):
            self._reply(fault, {"error": {"type": "api_error"}})
        elif payment is None or fault == "lose reply":
            return
        elif payment["status"] == "succeeded":
            self._reply(200, payment)
        else:
            self._reply(402, {"error": {"type": "card_error", "code": "card_declined"}})

    def do_GET(self) -> None:
        if not self._admits(KEY, READ_KEY):
            return
        if READ_KEY in self.headers["Authorization"]:
            self.server.answers_verifiers.wait()
        query = dict(parse_qsl(urlsplit(self.path).query))
        found = [
            each for each in self.server.payments[::-1] if each["customer"] == query["customer"]
        ]
        if "starting_after" in query:
            found = found[[each["id"] for each in found].index(query["starting_after"]) + 1 :]
        self._reply(200, {"object": "list", "data": found[:PAGE], "has_more": len(found) > PAGE})

    def _admits(self, *keys: str) -> bool:
        if urlsplit(self.path).path != "/v1/payment_intents":
            self._reply(404, {"error": {"type": "invalid_request_error"}})
        elif self.headers["Authorization"] not in [f"Bearer {key}" for key in keys]:
            self._reply(401, {"error": {"type": "invalid_request_error"}})
        else:
            return True
        return False

    def _pay(self, form: dict[str, str]) -> dict:
        name = f"pi_{len(self.server.payments) + 1}"
        is_declined = form["payment_method"] == DECLINED_CARD
        payment = {
            "id": name,
            "object": "payment_intent",
            "amount": int(form["amount"]),
            "currency": form["currency"],
            "customer": form["customer"],
            "client_secret": f"{name}_secret_local",
            "metadata": {"order": form["metadata[order]"]},
            "status": "requires_payment_method" if is_declined else "succeeded",
        }
        self.server.payments.append(payment)
        return payment

    def _reply(self, status: int, body: dict) -> None:
        payload = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_: object) -> None:
        pass
