"""The Stripe recipe: its call and its webhook, over HTTP, against the real API server."""

import json
import runpy
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import flask
import httpx
import pytest
import stripe
from werkzeug.serving import make_server

from tests.cli.test_reading import put
from tests.docs.pages import ROOT, blocks, read
from tests.resources.by_hand import EffectWriter

RECIPES = ROOT / "examples/recipes"
SECRET = "whsec_of_this_test"


@contextmanager
def serving(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


class FakeStripe:
    """It replays its first reply for an idempotency key, as Stripe does."""

    def __init__(self):
        self.requests, self.refunds, self._replies = [], {}, {}
        self.status, self.loses_replies = "succeeded", False
        self.before_reply = lambda refund: None
        self.app = flask.Flask("stripe")
        self.app.post("/v1/refunds")(self._create)
        self.app.get("/v1/refunds/<name>")(lambda name: self.refunds[name])

    def _create(self):
        form, key = flask.request.form, flask.request.headers["Idempotency-Key"]
        self.requests.append(key)
        if key not in self._replies:
            refund = {
                "id": f"re_{len(self.refunds) + 1}",
                "object": "refund",
                "amount": int(form["amount"]),
                "payment_intent": form["payment_intent"],
                "metadata": {"idempotency_key": form["metadata[idempotency_key]"]},
                "status": self.status,
            }
            self.refunds[refund["id"]], self._replies[key] = refund, dict(refund)
            self.before_reply(refund)
        return ("Bad gateway", 502) if self.loses_replies else self._replies[key]


@pytest.fixture
def shop(space, monkeypatch):
    space.kubectl("apply", "-f", RECIPES / "policy.yaml")
    monkeypatch.setenv("KUBEFFECT_NAMESPACE", space.name)
    monkeypatch.setenv("KUBECONFIG", str(space.kubeconfig("executor")))
    monkeypatch.setenv("STRIPE_WEBHOOK_SECRET", SECRET)
    monkeypatch.setenv("STRIPE_API_KEY", "rk_test_x")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    fake, app = FakeStripe(), runpy.run_path(str(RECIPES / "stripe_webhook.py"))["app"]
    webhook = app.view_functions["on_event"].__globals__
    webhook["ledger"] = space.ledger("settler")
    refund = runpy.run_path(str(RECIPES / "stripe_refunds.py"))["refund"]

    with serving(fake.app) as api, serving(app) as url, httpx.Client(trust_env=False) as client:
        for name, value in {
            "api_base": api,
            "api_key": "sk_test_x",
            "max_network_retries": 0,
        }.items():
            monkeypatch.setattr(stripe, name, value)

        def deliver(about, kind="refund.updated", request_key=None, secret=SECRET, age=0):
            request = {"id": request_key and "req_1", "idempotency_key": request_key}
            event = {"id": "evt_1", "object": "event", "type": kind, "request": request}
            body = json.dumps(event | {"data": {"object": about}})
            signed = stripe.WebhookSignature.generate_signature_header(
                body, secret or SECRET, int(time.time()) - age
            )
            headers = {"Stripe-Signature": signed} if secret else {}
            return client.post(
                f"{url}/stripe", content=body, headers=headers, timeout=60
            ).status_code

        yield SimpleNamespace(
            stripe=fake,
            webhook=webhook,
            deliver=deliver,
            refund=lambda: refund("1", "pi_1", 4200),
            status=lambda: space.status("refund:1"),
        )


def lose_reply(shop):
    shop.stripe.loses_replies = True
    with pytest.raises(stripe.APIError):
        shop.refund()
    shop.stripe.loses_replies = False
    return shop.stripe.refunds["re_1"]


def test_the_guide_shows_the_recipes_as_they_are():
    names = ("stripe_refunds.py", "stripe_webhook.py", "settlement.py")
    shown = blocks(read("docs/guides/evidence.md"), "python")
    assert shown == [(RECIPES / name).read_text() for name in names]


def test_only_a_signed_event_about_our_refund_settles_it_and_a_repeat_adds_nothing(shop, space):
    made = lose_reply(shop)
    before, bare, key = shop.status(), made | {"metadata": {}}, shop.stripe.requests[0]

    for forged in ({"secret": "whsec_other"}, {"secret": None}, {"age": 3600}):
        assert shop.deliver(made, **forged) == 400
    assert shop.deliver(made | {"status": "pending"}) == 200
    assert shop.deliver(made | {"object": "charge"}, "charge.refunded", key) == 200
    assert shop.deliver(bare, "refund.created", "another-program") == 200
    assert shop.deliver(bare, "refund.updated", key) == 200
    assert shop.status() == before
    assert len(space.ledger().list()) == 1

    assert shop.deliver(bare, "refund.created", key) == 200
    settled = shop.status()
    assert shop.deliver(made, request_key="a-later-update") == 200

    assert shop.status() == settled
    assert (shop.refund(), shop.stripe.requests) == ("re_1", [key])


def test_a_success_that_overtakes_a_lost_reply_is_kept(shop):
    answers = []
    shop.stripe.before_reply = lambda made: answers.append(shop.deliver(made, "refund.created"))

    lose_reply(shop)

    assert (answers, shop.refund(), len(shop.stripe.requests)) == ([200], "re_1", 1)


@pytest.mark.parametrize(("is_lost", "attention"), [(False, "Conflict"), (True, "OutcomeUnknown")])
def test_a_failure_that_overtakes_the_reply_is_sent_again_and_frees_no_key(
    shop, is_lost, attention
):
    answers = []

    def fail(made):
        made["status"] = "failed"
        answers.append(shop.deliver(made, "refund.failed"))

    shop.stripe.before_reply = fail
    lose_reply(shop) if is_lost else shop.refund()
    answers.append(shop.deliver(shop.stripe.refunds["re_1"], "refund.failed"))

    assert (answers, shop.status()["attention"]) == ([503, 200], attention)


def test_a_failure_is_sent_again_while_a_silent_worker_may_still_send(shop, space):
    key = put(EffectWriter(space), "refund:1", "EXECUTING")["spec"]["attempt"]["idempotencyKey"]
    failed = {"id": "re_1", "object": "refund", "status": "failed", "amount": 5}
    failed |= {"payment_intent": "pi_1", "metadata": {"idempotency_key": key}}

    assert (shop.deliver(failed), shop.status()["state"]) == (503, "EXECUTING")


def test_a_failure_frees_the_key_and_a_retry_does_not_believe_a_replayed_reply(shop):
    made = lose_reply(shop)
    made["status"] = "failed"

    assert shop.deliver(made, "refund.failed") == 200
    assert shop.status()["state"] == "FAILED"

    with pytest.raises(RuntimeError, match="re_1 is failed"):
        shop.refund()
    assert (shop.status()["state"], list(shop.stripe.refunds)) == ("AMBIGUOUS", ["re_1"])


def test_a_refund_that_fails_after_it_succeeded_is_a_conflict(shop):
    made = lose_reply(shop)

    for status in ("succeeded", "failed"):
        made["status"] = status
        assert shop.deliver(made) == 200

    assert (shop.status()["attention"], len(shop.stripe.requests)) == ("Conflict", 1)


def test_a_success_that_its_failure_has_overtaken_does_not_commit_the_retry(shop):
    made = lose_reply(shop)
    late_success = dict(made)
    made["status"] = "failed"
    shop.deliver(made, "refund.failed")
    with pytest.raises(RuntimeError, match="re_1 is failed"):
        shop.refund()

    assert (shop.deliver(late_success), shop.status()["state"]) == (200, "AMBIGUOUS")


def test_an_event_is_sent_again_while_the_ledger_is_away(shop, space, proxy):
    made = lose_reply(shop)
    shop.webhook["ledger"] = space.ledger("settler", via=proxy, timeout=0.5)
    proxy.before = lambda request: 503

    assert (shop.deliver(made), shop.status()["state"]) == (503, "AMBIGUOUS")

    shop.webhook["ledger"] = space.ledger("settler")
    assert (shop.deliver(made), shop.refund(), len(shop.stripe.requests)) == (200, "re_1", 1)
