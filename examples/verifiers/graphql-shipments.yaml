# Finds a shipment through a GraphQL API. Values travel as variables, so they need no escaping.
# A reply with `errors` is unknown, whatever its data says.
#
#   kubectl create secret generic shipping --from-literal=read-token=...
apiVersion: kubeffect.io/v1alpha1
kind: EffectPolicy
metadata:
  name: shipments
spec:
  actions: [shipping.book]
  record: [order_id, carrier]
  verification: {verifier: shipments}
---
apiVersion: kubeffect.io/v1alpha1
kind: EffectVerifier
metadata:
  name: shipments
spec:
  strength: IndependentSystem
  http:
    url: https://ship.example.com/graphql
    headers:
      - name: Authorization
        prefix: "Bearer "
        valueFrom: {secretKeyRef: {name: shipping, key: read-token}}
    requestBody: >-
      {'query': 'query($order: ID!, $after: String) { shipments(order: $order, after: $after)
      { nodes { id reference carrier } pageInfo { hasNextPage endCursor } } }',
      'variables': {'order': args.order_id, 'after': cursor}}
    records: body.data.shipments.nodes
    complete: "!body.data.shipments.pageInfo.hasNextPage || size(body.data.shipments.pageInfo.endCursor) > 0"
    cursor: "body.data.shipments.pageInfo.hasNextPage ? body.data.shipments.pageInfo.endCursor : null"
    select: record.reference == idempotencyKey
    match: record.carrier == args.carrier
    result: record.id
