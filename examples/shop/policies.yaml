# The leases and schedules are short, so that the example is quick. Leave them out of yours.
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: charges
spec:
  mode: Observe
  actions: [shop.charge]
  key: "charge:{order.id}"
  record: [order.id, order.cents]
  rules:
    - {when: args.order.cents > 50000, decision: RequireApproval}
    - {decision: Allow}
  lease: 5s
  verification: {verifier: stripe, when: OnDoubt, schedule: [1s, 10s, 1m]}
  links:
    - {title: Find it in Stripe, url: "https://dashboard.stripe.example/search?query={order.id}"}
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: receipts
spec:
  mode: Observe
  actions: [shop.receipt]
  key: "receipt:{order.id}"
  lease: 5s
  onDoubt: Silent # SMTP cannot be asked what it has sent.
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: parcels
spec:
  mode: Observe
  actions: [shop.ship]
  key: "ship:{order.id}"
  record: [order.id]
  lease: 5s
  verification: {verifier: carrier, when: OnDoubt, schedule: [1s, 10s, 1m]}
  links:
    - {title: Find it at the carrier, url: "https://portal.carrier.example/orders/{order.id}"}
