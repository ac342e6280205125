# Both find a call by the order's id, which the shop sent before it had kubeffect. They can only
# confirm: a call that they do not find waits for a person.
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: stripe
spec:
  strength: IndependentSystem
  http:
    # Stripe itself also needs a key: see examples/verifiers/stripe-refunds.yaml.
    url: "https://stripe.example/v1/payment_intents/search?query=metadata['order']:'{order.id}'"
    records: body.data
    complete: body.has_more == false
    select: record.status == 'succeeded'
    match: record.amount == args.order.cents
    result: record.id
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: carrier
spec:
  strength: IndependentSystem
  http:
    url: "https://carrier.example/shipments?order={order.id}"
    records: body.data
    complete: body.has_more == false
    match: record.order == args.order.id
    result: record.id
