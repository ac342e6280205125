"""Stand-ins for Stripe, a mail server and a carrier. Each logs what it did, as JSON Lines."""

import asyncio
import email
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

from aiosmtpd.controller import Controller
from flask import Flask, request
from werkzeug.serving import make_server

DECLINED_CARD = "pm_card_chargeDeclined"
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

    async def handle_DATA(self, server, session, envelope) -> str:
        order = int(email.message_from_bytes(envelope.content)["Subject"].split()[-1])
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
        with self._lock:
            reply = self._replay(order, parameters, act)
        if self._loses_reply(order):
            with suppress(OSError):  # The worker may be dead.
                request.environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        return reply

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
    def _add_routes(self) -> None:
        self._app.post("/v1/payment_intents")(self._create)
        self._app.get("/v1/payment_intents/search")(self._search)

    def _create(self) -> tuple:
        order = int(request.form["metadata[order]"])
        return self._once(order, request.form.to_dict(), lambda: self._charge(order))

    def _charge(self, order: int) -> tuple[dict, int]:
        if request.form["payment_method"] == DECLINED_CARD:
            self._note("declined", order)
            error = {"type": "card_error", "code": "card_declined", "message": "It was declined."}
            return {"error": error}, 402
        charge = {"id": f"pi_{len(self.entries()) + 1}", "amount": int(request.form["amount"])}
        self._note("done", order, **charge)
        return self._payment_intent(charge | {"order": order}), 200

    def _search(self) -> dict:
        order = int(re.fullmatch(r"metadata\['order'\]:'(\d+)'", request.args["query"])[1])
        found = [self._payment_intent(each) for each in self.entries() if each["order"] == order]
        return {"object": "search_result", "data": found, "has_more": False}

    def _payment_intent(self, charge: dict) -> dict:
        return {
            "object": "payment_intent",
            "id": charge["id"],
            "amount": charge["amount"],
            "status": "succeeded",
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
