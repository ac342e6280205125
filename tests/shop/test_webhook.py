"""What the webhook of the shop makes of the events that it is sent."""

import hmac
import json
import time

import httpx
import pytest

from examples.shop.local.providers import WEBHOOK_SECRET


def test_only_a_signed_event_of_a_protected_charge_settles_a_doubt(shop, space):
    def lose_the_reply(order):
        raise TimeoutError

    def post(key, secret=WEBHOOK_SECRET):
        payment = {"object": "payment_intent", "id": "pi_1", "amount": 5}
        event = {"object": "event", "type": "payment_intent.succeeded", "data": {"object": payment}}
        body, now = json.dumps(event | {"request": {"idempotency_key": key}}), int(time.time())
        signature = hmac.new(secret.encode(), f"{now}.{body}".encode(), "sha256").hexdigest()
        headers = {"Stripe-Signature": f"t={now},v1={signature}"}
        url = shop.stripe.webhook_url
        return httpx.post(url, content=body, headers=headers, timeout=60, trust_env=False)

    space.policy(record=["order.cents"])
    shop.start_webhook(KUBECONFIG=str(space.kubeconfig("settler")))
    ledger = space.ledger()
    with pytest.raises(TimeoutError):
        ledger.call("shop.charge", lose_the_reply, key="charge:1", args=[{"cents": 5}])
    key = ledger.get("charge:1").idempotency_key

    replies = post(key, "whsec_other"), post("charge-2"), post(None)
    assert [reply.status_code for reply in replies] == [400, 204, 204]
    assert [record.state for record in ledger.list()] == ["AMBIGUOUS"]

    assert [post(key).status_code for _ in range(2)] == [204, 204]
    assert [(record.state, record.result) for record in ledger.ready()] == [("COMMITTED", "pi_1")]
