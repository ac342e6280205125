apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: refunds
spec:
  actions: [payments.refund]
  record: [request_id, payment, amount]
  lease: 60s
  maxAttempts: 20
