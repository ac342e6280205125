"""Records Stripe's refund events as evidence. Its account needs the role kubeffect-settler."""

import os

import flask
import stripe

import kubeffect

SECRET = os.environ["STRIPE_WEBHOOK_SECRET"]
API_KEY = os.environ["STRIPE_API_KEY"]  # A restricted key that may only read refunds.
# A refund that is pending or requires action proves nothing yet.
OBSERVED = {"succeeded": "present", "failed": "absent", "canceled": "absent"}

app = flask.Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 2**20
ledger = kubeffect.Ledger()


@app.post("/stripe")
def on_event():
    body, signature = flask.request.get_data(), flask.request.headers.get("Stripe-Signature")
    try:
        event = stripe.Webhook.construct_event(body, signature, SECRET).to_dict()
    except (ValueError, stripe.SignatureVerificationError):
        return "Bad signature.", 400

    refund = event["data"]["object"]
    if refund.get("object") != "refund":
        return "Not a refund.", 200
    key = (refund["metadata"] or {}).get("idempotency_key")
    if not key and event["type"] == "refund.created":  # Only its request is the one that we sent.
        key = (event["request"] or {}).get("idempotency_key")
    if not key:
        return "Not ours.", 200

    status = refund["status"]
    if status == "succeeded":  # Events come in any order, and it may have failed since.
        status = stripe.Refund.retrieve(refund["id"], api_key=API_KEY).status
    if (observed := OBSERVED.get(status)) is None:
        return "Proves nothing.", 200

    # Stripe never takes up a failed refund again, so its id is the refusal.
    refusal = {"finality_ref": refund["id"], "finality_for": key}
    try:
        record = ledger.record_evidence(
            idempotency_key=key,
            observed=observed,
            source="stripe-webhook",
            arguments={"payment": refund["payment_intent"], "amount": refund["amount"]},
            **(refusal if observed == "absent" else {"result": refund["id"]}),
        )
    except (kubeffect.ChangeRefused, kubeffect.LedgerUnavailable) as error:
        if isinstance(error, kubeffect.ChangeRefused) and error.reason == "NotFound":
            return "Not ours.", 200
        app.logger.warning("%s was not recorded: %s", event["id"], error)
        return "Send it again.", 503

    # The worker has not reported. A failure must be weighed again once it has, or is gone.
    is_open = record.state == "EXECUTING" or record.attention == "LeaseExpired"
    if observed == "absent" and is_open and record.idempotency_key == key:
        return "Too early. Send it again.", 503
    return "Recorded.", 200
