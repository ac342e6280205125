# The Secret `pay` holds a read-only token. Create it as you create your other Secrets.
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: refunds
spec:
  strength: IndependentSystem
  absenceIsFinalAfter: 1h  # Only if the provider promises to act within that time, or never.
  http:
    url: "https://pay.example.com/refunds?payment={payment_id}"
    headers:
      - name: Authorization
        prefix: "Bearer "
        valueFrom: {secretKeyRef: {name: pay, key: read-token}}
    records: body.data
    complete: body.has_more == false
    select: has(record.metadata.key) && record.metadata.key == idempotencyKey
    match: record.amount == args.amount
