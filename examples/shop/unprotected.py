"""The worker: it charges the card, mails a receipt and books a shipment."""

import os
from smtplib import SMTP

import requests
import stripe
from celery import Celery

from examples.shop.orders import Order

app = Celery(broker=os.environ["REDIS_URL"])
app.conf.worker_prefetch_multiplier = 1

session = requests.Session()
payments = stripe.StripeClient(
    os.environ["STRIPE_KEY"],
    base_addresses={"api": os.environ["STRIPE_URL"]},
    http_client=stripe.RequestsClient(session=session),
    max_network_retries=0,  # The queue retries.
).v1.payment_intents


def charge(order: Order) -> str:
    key = f"charge-{order.id}"
    payment = {"amount": order.cents, "currency": "eur", "payment_method": order.card}
    payment |= {"confirm": True, "error_on_requires_action": True, "metadata": {"order": order.id}}
    return payments.create(payment, {"idempotency_key": key}).id


def send_receipt(order: Order, payment: str) -> None:
    with SMTP(os.environ["SMTP_ADDRESS"], local_hostname="shop.example", timeout=120) as smtp:
        smtp.send_message(order.receipt(payment))


def ship(order: Order) -> str:
    key = f"ship-{order.id}"
    url, parcel = f"{os.environ['CARRIER_URL']}/shipments", {"order": order.id, "to": order.address}
    reply = session.post(url, json=parcel, headers={"Idempotency-Key": key}, timeout=120)
    reply.raise_for_status()
    return reply.json()["id"]


def take_steps(order: Order) -> str:
    try:
        payment = charge(order)
    except stripe.CardError:
        return "declined"
    send_receipt(order, payment)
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
    return order.close(take_steps(order))
