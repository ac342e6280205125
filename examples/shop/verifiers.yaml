# Both find a call by the order's id, which the shop sent before it had kubeffect.
# The stand-ins show a call at once, so absenceIsFinalAfter is short. Take yours from what the
# provider promises: Stripe's own search can lag by an hour.
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: stripe
spec:
  strength: IndependentSystem
  absenceIsFinalAfter: 3s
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
  absenceIsFinalAfter: 3s
  http:
    url: "https://carrier.example/shipments?order={order.id}"
    records: body.data
    complete: body.has_more == false
    match: record.order == args.order.id
    result: record.id
