"""Stand-ins for Stripe, a mail server and a carrier. Each logs what it did, as JSON Lines."""

import asyncio
import email
import hmac
import json
import logging
import re
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from aiosmtpd.controller import Controller
from flask import Flask, request
from werkzeug.serving import make_server

from examples.shop.local.faults import Fault

DECLINED_CARD = "pm_card_chargeDeclined"
WEBHOOK_SECRET = "whsec_local"
DAY = 24 * 3600

logging.getLogger("werkzeug").setLevel(logging.ERROR)


class LostReply:
    """The provider acts on a request, holds its reply, and hangs up on `release`."""

    def __init__(self) -> None:
        self.has_acted = threading.Event()
        self.released = threading.Event()

    def release(self) -> None:
        self.released.set()


class Provider:
    def __init__(self, log: Path) -> None:
        self.strikes: Callable[[int, Fault], bool] = lambda order, fault: False
        self._log = log
        self._lock = threading.RLock()
        self._faults: dict[int, LostReply] = {}
        log.touch()

    def entries(self, event: str = "done") -> list[dict]:
        with self._lock:
            lines = self._log.read_text().splitlines()
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def count(self, event: str = "done") -> Counter[int]:
        """By order."""
        return Counter(entry["order"] for entry in self.entries(event))

    def hold_reply(self, order: int) -> LostReply:
        self._faults[order] = LostReply()
        return self._faults[order]

    def lose_reply(self, order: int) -> None:
        self.hold_reply(order).release()

    def close(self) -> None:
        for fault in self._faults.values():
            fault.release()

    def _note(self, event: str, order: int, **fields: object) -> None:
        with self._lock, self._log.open("a") as log:
            print(json.dumps({"event": event, "order": order, **fields}), file=log)

    def _loses_reply(self, order: int) -> bool:
        if self.strikes(order, Fault.REPLY_LOST):
            return True
        with self._lock:
            fault = self._faults.get(order)
            if fault is None or fault.has_acted.is_set():
                return False
            fault.has_acted.set()
        return fault.released.wait()


class Mail(Provider):
    """It delivers whatever it is given, as often as it is given."""

    def __init__(self, log: Path, port: int) -> None:
        super().__init__(log)
        self.address = f"127.0.0.1:{port}"
        self._server = Controller(self, "127.0.0.1", port, server_hostname="mail.example")
        self._server.start()

    async def handle_RCPT(self, server, session, envelope, address, options) -> str:
        customer = re.match(r"customer(\d+)@", address)
        if customer and self.strikes(int(customer[1]), Fault.EARLY_HANG_UP):
            server.transport.abort()
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope) -> str:
        order = int(email.message_from_bytes(envelope.content)["Subject"].split()[-1])
        if self.strikes(order, Fault.REQUEST_LOST):
            server.transport.abort()
            return "451 Lost"
        self._note("done", order, to=envelope.rcpt_tos)
        if await asyncio.to_thread(self._loses_reply, order):
            server.transport.abort()
        return "250 Queued"

    def close(self) -> None:
        super().close()
        self._server.stop()


class Api(Provider):
    """Keeps the first reply to each idempotency key for a day, even if it was a refusal."""

    def __init__(self, log: Path) -> None:
        super().__init__(log)
        self.clock: Callable[[], float] = time.time
        self._saved: dict[str, tuple[float, object, tuple[dict, int]]] = {}
        self._app = Flask(__name__)
        self._add_routes()
        self._server = make_server("127.0.0.1", 0, self._app, threaded=True)
        self.url = f"http://127.0.0.1:{self._server.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        super().close()
        self._server.shutdown()

    def _add_routes(self) -> None:
        raise NotImplementedError

    def _once(self, order: int, parameters: object, act: Callable[[], tuple[dict, int]]) -> tuple:
        if self.strikes(order, Fault.REQUEST_LOST):
            return self._hang_up()
        with self._lock:
            reply = self._replay(order, parameters, act)
        return self._hang_up() if self._loses_reply(order) else reply

    def _hang_up(self) -> tuple:
        with suppress(OSError):  # The worker may be dead.
            request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return "Nobody reads this.", 500

    def _replay(self, order: int, parameters: object, act: Callable[[], tuple[dict, int]]) -> tuple:
        key = request.headers.get("Idempotency-Key")
        saved_at, first_parameters, reply = self._saved.get(key, (-DAY, None, None))
        if key is None or self.clock() - saved_at >= DAY:
            self._saved[key] = self.clock(), parameters, (reply := act())
            return reply
        if parameters != first_parameters:
            self._note("key reused", order, key=key)
            message = f"The key {key} was first used with other parameters."
            return {"error": {"type": "idempotency_error", "message": message}}, 400
        self._note("replayed", order, key=key)
        return *reply, {"Idempotent-Replayed": "true"}


class Stripe(Api):
    webhook_url: str | None = None
    """It is told of the charges of even orders. The other events are lost."""

    def _add_routes(self) -> None:
        self._app.post("/v1/payment_intents")(self._create)
        self._app.get("/v1/payment_intents/search")(self._search)

    def _create(self) -> tuple:
        order = int(request.form["metadata[order]"])
        return self._once(order, request.form.to_dict(), lambda: self._charge(order))

    def _charge(self, order: int) -> tuple[dict, int]:
        amount = int(request.form["amount"])
        if request.form["payment_method"] == DECLINED_CARD:
            self._note("declined", order, id=f"pi_declined_{order}", amount=amount)
            error = {"type": "card_error", "code": "card_declined", "message": "It was declined."}
            return {"error": error}, 402
        charge = {"id": f"pi_{len(self.entries()) + 1}", "amount": amount}
        self._note("done", order, **charge)
        payment = self._payment_intent(charge | {"event": "done", "order": order})
        if self.webhook_url and order % 2 == 0:
            key = request.headers.get("Idempotency-Key")
            threading.Thread(target=self._announce, args=(payment, key), daemon=True).start()
        return payment, 200

    def _announce(self, payment: dict, key: str | None) -> None:
        event = {"object": "event", "type": "payment_intent.succeeded"}
        body = json.dumps(
            event | {"data": {"object": payment}, "request": {"idempotency_key": key}}
        )
        now = int(time.time())
        signature = hmac.new(WEBHOOK_SECRET.encode(), f"{now}.{body}".encode(), "sha256")
        headers = {"Stripe-Signature": f"t={now},v1={signature.hexdigest()}"}
        with suppress(OSError):
            direct = build_opener(ProxyHandler({}))
            direct.open(Request(self.webhook_url, body.encode(), headers), timeout=60).close()

    def _search(self) -> dict:
        order = int(re.fullmatch(r"metadata\['order'\]:'(\d+)'", request.args["query"])[1])
        tried = self.entries() + self.entries("declined")
        found = [self._payment_intent(each) for each in tried if each["order"] == order]
        return {"object": "search_result", "data": found, "has_more": False}

    def _payment_intent(self, charge: dict) -> dict:
        return {
            "object": "payment_intent",
            "id": charge["id"],
            "amount": charge["amount"],
            "status": "succeeded" if charge["event"] == "done" else "requires_payment_method",
            "metadata": {"order": str(charge["order"])},
        }


class Carrier(Api):
    def _add_routes(self) -> None:
        self._app.post("/shipments")(self._create)
        self._app.get("/shipments")(self._list)

    def _create(self) -> tuple:
        return self._once(request.json["order"], request.json, self._ship)

    def _ship(self) -> tuple[dict, int]:
        shipment = {"id": f"parcel_{len(self.entries()) + 1}", "to": request.json["to"]}
        self._note("done", request.json["order"], **shipment)
        return shipment, 201

    def _list(self) -> dict:
        order = int(request.args["order"])
        found = [each for each in self.entries() if each["order"] == order]
        return {"data": found, "has_more": False}
