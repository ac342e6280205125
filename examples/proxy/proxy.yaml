upstream: https://api.stripe.com
callers: one
routes:
  - match: POST /v1/payment_intents
    action: stripe.charge
    # Not {idempotencyKey}: the SDK invents another one after a restart.
    key: "charge:{body.metadata.order}"
    # Invalid, no key, declined, not permitted, over the rate limit. None of these moves money.
    rejected: [400, 401, 402, 403, 429]
  - match: GET /v1/payment_intents
    passThrough: true
