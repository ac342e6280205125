apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: stripe-charges
spec:
  actions: [stripe.charge]
  # If an edit of proxy.yaml changed the key, every order could be charged again.
  key: "charge:{body.metadata.order}"
  record: [body.metadata.order, body.customer, body.amount, body.currency]
  # Stripe's reply holds a client_secret, and its status can change. A repeat gets 208, and looks.
  storeResult: false
  rules:
    - {when: int(args.body.amount) > 50000, decision: RequireApproval} # A form's values are text.
    - {decision: Allow}
  verification: {verifier: stripe-charges, when: OnDoubt}
---
# Finds the order in the list of its customer's payments. Stripe's search is not used, because it
# lags behind writes.
#
# There is no absenceIsFinalAfter. After a 500, Stripe may still complete the request later, and
# gives no time limit for that. So a charge that is not found waits for a person.
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: stripe-charges
spec:
  strength: IndependentSystem
  http:
    url: "https://api.stripe.com/v1/payment_intents?customer={body.customer}&limit=100"
    headers:
      - name: Authorization
        prefix: "Bearer "
        valueFrom: {secretKeyRef: {name: stripe, key: read-key}}
    records: body.data
    complete: has(body.has_more)
    cursor: "body.has_more ? body.data[size(body.data) - 1].id : null"
    cursorParameter: starting_after
    # A declined card leaves a payment behind too, and the order may then be paid with another.
    select: >-
      has(record.metadata.order) && record.metadata.order == args.body.metadata.order
      && record.status != 'requires_payment_method'
    pending: record.status in ['processing', 'requires_action']
    match: >-
      record.status == 'succeeded' && record.amount == int(args.body.amount)
      && record.currency == args.body.currency
