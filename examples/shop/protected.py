"""The worker: it charges the card, mails a receipt and books a shipment."""

import logging
import os

import requests
import stripe
from celery import Celery

import kubeffect
from examples.shop.orders import Order
from kubeffect.integrations import unwrapped
from kubeffect.integrations.requests import Adapter
from kubeffect.integrations.smtplib import SMTP

logging.getLogger("kubeffect.unrecorded").addHandler(logging.FileHandler("unrecorded.jsonl"))

app = Celery(broker=os.environ["REDIS_URL"])
app.conf.worker_prefetch_multiplier = 1

session = requests.Session()
for scheme in ("https://", "http://"):
    session.mount(scheme, Adapter(rejected=[402]))
payments = stripe.StripeClient(
    os.environ["STRIPE_KEY"],
    base_addresses={"api": os.environ["STRIPE_URL"]},
    http_client=stripe.RequestsClient(session=session),
    max_network_retries=0,  # The queue retries.
).v1.payment_intents


class Declined(kubeffect.NotExecuted):
    permanent = True


@kubeffect.protect(
    "shop.charge",
    key="charge:{order.id}",
    idempotency_key="charge-{order.id}",
    integrated_only=True,
)
def charge(order: Order) -> str:
    key = kubeffect.current().idempotency_key
    payment = {"amount": order.cents, "currency": "eur", "payment_method": order.card}
    payment |= {"confirm": True, "error_on_requires_action": True, "metadata": {"order": order.id}}
    try:
        with unwrapped():
            return payments.create(payment, {"idempotency_key": key}).id
    except stripe.CardError as error:
        raise Declined("The card was declined.") from error


@kubeffect.protect("shop.receipt", key="receipt:{order.id}", integrated_only=True)
def send_receipt(order: Order, payment: str) -> None:
    with SMTP(os.environ["SMTP_ADDRESS"], local_hostname="shop.example", timeout=120) as smtp:
        smtp.send_message(order.receipt(payment))


@kubeffect.protect(
    "shop.ship",
    key="ship:{order.id}",
    idempotency_key="ship-{order.id}",
    integrated_only=True,
)
def ship(order: Order) -> str:
    key = kubeffect.current().idempotency_key
    url, parcel = f"{os.environ['CARRIER_URL']}/shipments", {"order": order.id, "to": order.address}
    reply = session.post(url, json=parcel, headers={"Idempotency-Key": key}, timeout=120)
    reply.raise_for_status()
    return reply.json()["id"]


def take_steps(order: Order) -> str:
    try:
        payment = charge(order)
    except Declined:
        return "declined"
    except kubeffect.PolicyDenied as error:
        if error.reason in ("PermanentlyRefused", "DeniedByApprover"):
            return "declined"
        raise
    try:
        send_receipt(order, payment)
    except kubeffect.AmbiguousEffect as error:
        if error.reason != "GivenUp":
            raise
    ship(order)
    return "done"


# The whole task runs again after an error, and after its worker dies.
@app.task(
    name="fulfil",
    acks_late=True,
    reject_on_worker_lost=True,
    autoretry_for=[Exception],
    retry_backoff=True,
    retry_backoff_max=3,
    max_retries=None,
)
def fulfil(order_id: int) -> str:
    order = Order.load(order_id)
    try:
        with kubeffect.context(order=order.id):
            return order.close(take_steps(order))
    except (kubeffect.AmbiguousEffect, kubeffect.ApprovalRequired) as error:
        return f"waits for {error.key} ({error.reason})"  # The resumer will queue it again.
