# Finds a Stripe refund in the list of its payment's refunds. Stripe's search is not used, because
# it lags behind writes.
#
# The executor sends the attempt's idempotency key twice: as the Idempotency-Key, and as
# metadata[kubeffect], where a listing shows it.
#
# There is no absenceIsFinalAfter. After a 500, Stripe may still complete the request later, and
# gives no time limit for that. So a refund that is not found waits for a person.
#
#   kubectl create secret generic stripe --from-literal=read-key=rk_...   # may only read refunds
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: stripe-refunds
spec:
  actions: [stripe.refund]
  record: [payment_intent, amount]
  verification: {verifier: stripe-refunds}
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: stripe-refunds
spec:
  strength: IndependentSystem
  http:
    url: "https://api.stripe.com/v1/refunds?payment_intent={payment_intent}&limit=100"
    headers:
      - name: Authorization
        prefix: "Bearer "
        valueFrom: {secretKeyRef: {name: stripe, key: read-key}}
    records: body.data
    # Each page says whether more follow, and cursor fetches them.
    complete: has(body.has_more)
    cursor: "body.has_more ? body.data[size(body.data) - 1].id : null"
    cursorParameter: starting_after
    select: >-
      record.metadata != null && has(record.metadata.kubeffect)
      && record.metadata.kubeffect == idempotencyKey
    pending: record.status in ['pending', 'requires_action']
    # A refund that failed or was canceled does not match, and so waits for a person.
    match: record.status == 'succeeded' && record.amount == args.amount
    result: "{'id': record.id}"
