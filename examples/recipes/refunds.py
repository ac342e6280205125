"""The protected call that every recipe makes. It knows nothing of any framework."""

import os

import httpx

import kubeffect
from kubeffect.integrations.httpx import Transport

# These pass by themselves. Every other refusal stands until a verifier or a person acts.
WORTH_RETRYING = (
    kubeffect.EffectInProgress,
    kubeffect.EffectPaused,
    kubeffect.LedgerUnavailable,
    kubeffect.NotExecuted,
)


# If your service already sends an Idempotency-Key, name it with idempotency_key="...". Under a new
# one, the provider would not recognise a refund that the old code had made.
@kubeffect.protect("payments.refund", key="refund:{request_id}", integrated_only=True)
def refund(request_id: str, payment: str, amount: int) -> str:
    transport = Transport(idempotency_header="Idempotency-Key")
    with httpx.Client(base_url=os.environ["PAYMENTS_URL"], transport=transport) as client:
        reply = client.post("/refunds", json={"payment": payment, "amount": amount}, timeout=120)
    refund = reply.raise_for_status().json()
    # A provider may answer 2xx for a refund that is queued or has failed. This leaves a doubt.
    if reply.status_code == 202 or refund.get("status", "succeeded") != "succeeded":
        raise RuntimeError(f"The refund {refund['id']} has not succeeded.")
    return refund["id"]
