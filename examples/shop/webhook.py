"""Takes Stripe's word that a card was charged, which settles a doubt sooner than a verifier."""

import os

import stripe
from flask import Flask, abort, request

import kubeffect

app = Flask(__name__)
ledger = kubeffect.Ledger()
SECRET = os.environ["STRIPE_WEBHOOK_SECRET"]


@app.post("/stripe")
def take_event():
    signature = request.headers.get("Stripe-Signature", "")
    try:
        event = stripe.Webhook.construct_event(request.get_data(), signature, SECRET)
    except (ValueError, stripe.SignatureVerificationError):
        abort(400)
    if event.type == "payment_intent.succeeded" and event.request.idempotency_key:
        payment = event.data.object
        try:
            ledger.record_evidence(
                idempotency_key=event.request.idempotency_key,
                observed="present",
                source="stripe-webhook",
                arguments={"order.cents": payment.amount},
                result=payment.id,
            )
        except kubeffect.ChangeRefused as error:
            if error.reason != "NotFound":  # That is a payment which no protected call made.
                raise
    return "", 204
