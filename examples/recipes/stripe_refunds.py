"""A refund at Stripe, made so that stripe_webhook.py can tell which attempt an event is about."""

import stripe

import kubeffect


@kubeffect.protect("payments.refund", key="refund:{request_id}")
def refund(request_id: str, payment: str, amount: int) -> str:
    attempt = kubeffect.current()
    key = attempt.idempotency_key
    made = stripe.Refund.create(
        payment_intent=payment,
        amount=amount,
        idempotency_key=key,
        metadata={"idempotency_key": key},  # Later events carry no key, or another request's.
    )
    if attempt.number > 1:
        made.refresh()  # Stripe may have replayed its first reply, for a refund that has failed.
    if made.status != "succeeded":
        raise RuntimeError(f"The refund {made.id} is {made.status}.")  # A doubt, until an event.
    return made.id
