# Both find a call by the order's id, which the shop sent before it had kubeffect.
# Stripe's search can lag by an hour. A retry has the same idempotency key, which both providers
# keep for a day. `make shop` shortens the window, since its stand-ins show a call at once.
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: stripe
spec:
  strength: IndependentSystem
  absenceIsFinalAfter: 2h
  http:
    # Stripe itself also needs a key: see examples/verifiers/stripe-refunds.yaml.
    url: "https://stripe.example/v1/payment_intents/search?query=metadata['order']:'{order.id}'"
    records: body.data
    complete: body.has_more == false
    select: record.status != 'requires_payment_method' # That is a decline.
    pending: record.status != 'succeeded'
    match: record.amount == args.order.cents
    result: record.id
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: carrier
spec:
  strength: IndependentSystem
  absenceIsFinalAfter: 2h
  http:
    url: "https://carrier.example/shipments?order={order.id}"
    records: body.data
    complete: body.has_more == false
    match: record.order == args.order.id
    result: record.id
