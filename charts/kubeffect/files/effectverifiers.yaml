# Written by `make generate`. Change sdk/kubeffect instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: effectverifiers.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  group: kubeffect.io
  scope: Namespaced
  conversion:
    strategy: None
  names:
    kind: EffectVerifier
    listKind: EffectVerifierList
    plural: effectverifiers
    singular: effectverifier
    categories:
    - kubeffect
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Strength
      type: string
      jsonPath: .spec.strength
    - name: Final-After
      type: string
      jsonPath: .spec.absenceIsFinalAfter
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        description: Says how to find out whether an effect happened, by reading the system that it acts
          on.
        required:
        - spec
        type: object
        properties:
          apiVersion:
            type: string
            description: The group and version of this schema.
          kind:
            type: string
            description: The kind of this resource.
          metadata:
            type: object
          spec:
            required:
            - strength
            type: object
            x-kubernetes-validations:
            - message: set exactly one of http, postgres, kubernetes, s3, file and pod
              rule: '[has(self.http), has(self.postgres), has(self.kubernetes), has(self.s3), has(self.file),
                has(self.pod)].exists_one(given, given)'
            description: What to read, how to judge it, and when absence is final.
            properties:
              strength:
                enum:
                - PersistedState
                - IndependentSession
                - IndependentSystem
                type: string
                description: 'How independent the evidence is of the call that it checks. From weakest
                  to strongest: PersistedState, IndependentSession, IndependentSystem.'
              absenceIsFinalAfter:
                maxLength: 21
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                type: string
                description: 'Absence counts as final if the read began this long after the attempt reported,
                  or its worker was seen to be gone. Make it longer than the provider can take to show
                  a request. Omitted: only a finalityRef makes absence final.'
              timeout:
                default: 2m
                description: The deadline of a Job. A check that it has no time to begin runs in the next.
                maxLength: 21
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              maxRequestsPerSecond:
                default: 50
                description: How many requests its checks may make in a second, in all. It may be a fraction.
                  A `pod` verifier's program makes its own requests, so there it caps the Jobs that start.
                maximum: 10000
                type: number
              http:
                required:
                - match
                - url
                - records
                type: object
                x-kubernetes-validations:
                - message: set at most one of next and cursor
                  rule: '!(has(self.next) && has(self.cursor))'
                - message: cursor needs cursorParameter or requestBody to carry it
                  rule: '!has(self.cursor) || has(self.cursorParameter) || has(self.requestBody)'
                - message: cursorParameter needs cursor
                  rule: '!has(self.cursorParameter) || has(self.cursor)'
                description: Read records from a JSON API.
                properties:
                  select:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, true if `record` belongs to this Effect. Omitted: every record
                      does.'
                  match:
                    description: CEL, true if the selected `record` is what was intended. False is a conflict.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  pending:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: CEL, true if it is too early to judge the selected `record`.
                  result:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over the matching `record`: the result that later callers get.'
                  finalityRef:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked when no record is selected: the provider''s own reference
                      for "this will never happen", or '''' or null if it has given none.'
                  finalityFor:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked with finalityRef: the attempt id or the idempotency key that
                      the refusal itself carries. After the first attempt, a refusal counts only if this
                      names that attempt alone.'
                  url:
                    description: The http or https URL of the first page. Its path and query may hold
                      placeholders, such as {payment_id} or {idempotencyKey}.
                    maxLength: 2048
                    pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?([/?]([^\s{}#]|\{[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)*\})*)?$
                    type: string
                  headers:
                    default: []
                    description: Headers to send with each request.
                    maxItems: 32
                    type: array
                    items:
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of value and valueFrom
                        rule: has(self.value) != has(self.valueFrom)
                      properties:
                        name:
                          description: The header's name.
                          maxLength: 128
                          pattern: ^[-!#$%&'*+.^_`|~A-Za-z0-9]+$
                          type: string
                        value:
                          maxLength: 4096
                          pattern: ^[ -~]*$
                          type: string
                          description: Its value, sent as written. Keep credentials in valueFrom.
                        valueFrom:
                          required:
                          - secretKeyRef
                          type: object
                          description: Where to read its value.
                          properties:
                            secretKeyRef:
                              required:
                              - name
                              - key
                              type: object
                              description: One entry of a Secret. The verifier's pod reads it; the operator
                                does not.
                              properties:
                                name:
                                  description: The Secret, in the verifier's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                key:
                                  description: The entry of that Secret.
                                  maxLength: 253
                                  pattern: ^[-._A-Za-z0-9]+$
                                  type: string
                        prefix:
                          maxLength: 64
                          pattern: ^[ -~]*$
                          type: string
                          description: Text to send before the value, such as "Bearer ".
                  tls:
                    type: object
                    x-kubernetes-validations:
                    - message: set cert and key together
                      rule: has(self.cert) == has(self.key)
                    description: A private certificate authority, a client certificate, or both.
                    properties:
                      ca:
                        required:
                        - secretKeyRef
                        type: object
                        description: PEM certificates of the authorities to trust, in place of the public
                          ones.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                      cert:
                        required:
                        - secretKeyRef
                        type: object
                        description: The PEM client certificate to present, followed by any intermediates.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                      key:
                        required:
                        - secretKeyRef
                        type: object
                        description: The unencrypted PEM private key of that certificate.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                  requestBody:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL for a JSON body, which makes the request a POST. Omitted: a GET.
                      The endpoint must only read.'
                  records:
                    description: 'CEL over a page''s `body`: the list of candidate records.'
                    maxLength: 4096
                    minLength: 1
                    type: string
                  complete:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over a reply''s `body`, `status` and `headers`: true if it left
                      nothing out, apart from what next or cursor goes on to fetch. It is asked of each
                      page, and of a reply in absentStatuses. Omitted, or not true each time: finding
                      nothing is `unknown`.'
                  next:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over a page''s `body`: the URL of the next page, on the same origin,
                      or null after the last. A Link header is followed too.'
                  cursor:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over a page''s `body`: the cursor of the next page, or null after
                      the last. requestBody sees it as `cursor`.'
                  cursorParameter:
                    maxLength: 128
                    minLength: 1
                    type: string
                    description: The query parameter that carries the cursor.
                  maxPages:
                    default: 20
                    description: How many pages to read. If there are more, the answer is `unknown`.
                    maximum: 1000
                    minimum: 1
                    type: integer
                  absentStatuses:
                    default: []
                    description: Statuses of the first page that mean "no such record", if complete is
                      true of the reply. Any other but 2xx is `unknown`.
                    maxItems: 4
                    type: array
                    items:
                      enum:
                      - 400
                      - 404
                      - 410
                      - 422
                      type: integer
              postgres:
                required:
                - dsn
                type: object
                x-kubernetes-validations:
                - message: set exactly one of query and transaction
                  rule: '[has(self.query), has(self.transaction)].exists_one(given, given)'
                - message: query needs match
                  rule: '!has(self.query) || has(self.match)'
                - message: transaction takes no parameters, select, match, pending, finalityRef or finalityFor
                  rule: '!has(self.transaction) || !(has(self.parameters) || has(self.select) || has(self.match)
                    || has(self.pending) || has(self.finalityRef) || has(self.finalityFor))'
                description: Read rows from PostgreSQL, or ask it what became of a transaction.
                properties:
                  select:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, true if `record` belongs to this Effect. Omitted: every record
                      does.'
                  match:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: CEL, true if the selected `record` is what was intended. Required with
                      query.
                  pending:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: CEL, true if it is too early to judge the selected `record`.
                  result:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over the matching `record`: the result that later callers get.'
                  finalityRef:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked when no record is selected: the provider''s own reference
                      for "this will never happen", or '''' or null if it has given none.'
                  finalityFor:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked with finalityRef: the attempt id or the idempotency key that
                      the refusal itself carries. After the first attempt, a refusal counts only if this
                      names that attempt alone.'
                  dsn:
                    required:
                    - secretKeyRef
                    type: object
                    description: A libpq connection string or URL, with the host and any password.
                    properties:
                      secretKeyRef:
                        required:
                        - name
                        - key
                        type: object
                        description: One entry of a Secret. The verifier's pod reads it; the operator
                          does not.
                        properties:
                          name:
                            description: The Secret, in the verifier's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The entry of that Secret.
                            maxLength: 253
                            pattern: ^[-._A-Za-z0-9]+$
                            type: string
                  tls:
                    type: object
                    x-kubernetes-validations:
                    - message: set cert and key together
                      rule: has(self.cert) == has(self.key)
                    description: A private certificate authority, a client certificate, or both. With
                      an authority, the server's certificate and name are verified.
                    properties:
                      ca:
                        required:
                        - secretKeyRef
                        type: object
                        description: PEM certificates of the authorities to trust, in place of the public
                          ones.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                      cert:
                        required:
                        - secretKeyRef
                        type: object
                        description: The PEM client certificate to present, followed by any intermediates.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                      key:
                        required:
                        - secretKeyRef
                        type: object
                        description: The unencrypted PEM private key of that certificate.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                  query:
                    maxLength: 16384
                    minLength: 1
                    type: string
                    description: One SELECT, run in a read-only transaction, with $1, $2 and so on for
                      its parameters. Each row is a record.
                  parameters:
                    maxItems: 32
                    type: array
                    description: The values of $1, $2 and so on, such as "{idempotencyKey}".
                    items:
                      maxLength: 1024
                      minLength: 1
                      type: string
                  transaction:
                    type: object
                    description: 'In place of a query: ask whether the transaction that the executor bound
                      has committed.'
                    properties:
                      fact:
                        default: postgres_transaction
                        description: The bound fact that identifies the transaction and its server.
                        maxLength: 64
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                        type: string
              kubernetes:
                required:
                - match
                - serviceAccountName
                - apiVersion
                - resource
                type: object
                x-kubernetes-validations:
                - message: set exactly one of name and labels
                  rule: '[has(self.name), has(self.labels)].exists_one(given, given)'
                - message: set at most one of namespace and clusterScoped
                  rule: '!(self.clusterScoped && has(self.__namespace__))'
                - message: labels may not be empty
                  rule: '!has(self.labels) || size(self.labels) > 0'
                description: Read objects from this cluster.
                properties:
                  select:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, true if `record` belongs to this Effect. Omitted: every record
                      does.'
                  match:
                    description: CEL, true if the selected `record` is what was intended. False is a conflict.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  pending:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: CEL, true if it is too early to judge the selected `record`.
                  result:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over the matching `record`: the result that later callers get.'
                  finalityRef:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked when no record is selected: the provider''s own reference
                      for "this will never happen", or '''' or null if it has given none.'
                  finalityFor:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked with finalityRef: the attempt id or the idempotency key that
                      the refusal itself carries. After the first attempt, a refusal counts only if this
                      names that attempt alone.'
                  serviceAccountName:
                    description: The account to read as, in the verifier's namespace. It needs `get` for
                      a name, and `list` for labels.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  apiVersion:
                    description: The objects' API version, such as v1 or batch/v1.
                    maxLength: 317
                    pattern: ^([a-z0-9][-a-z0-9.]*/)?v[a-z0-9]+$
                    type: string
                  resource:
                    description: Their plural name, as `kubectl api-resources` lists it.
                    maxLength: 63
                    pattern: ^[a-z][-a-z0-9]*$
                    type: string
                  namespace:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: 'Their namespace, which may hold placeholders. Omitted: the verifier''s.'
                  clusterScoped:
                    default: false
                    description: Whether the objects belong to no namespace.
                    type: boolean
                  name:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: The name of one object, which may hold placeholders.
                  labels:
                    maxProperties: 16
                    type: object
                    description: Labels that the objects all have. The values may hold placeholders.
                    additionalProperties:
                      maxLength: 1024
                      minLength: 1
                      type: string
                  maxPages:
                    default: 20
                    description: How many pages of 100 objects to read. If there are more, the answer
                      is `unknown`.
                    maximum: 1000
                    minimum: 1
                    type: integer
              s3:
                required:
                - match
                - bucket
                - accessKeyId
                - secretAccessKey
                type: object
                x-kubernetes-validations:
                - message: set exactly one of key and prefix
                  rule: '[has(self.key), has(self.prefix)].exists_one(given, given)'
                description: Read the metadata of objects in an S3 bucket.
                properties:
                  select:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, true if `record` belongs to this Effect. Omitted: every record
                      does.'
                  match:
                    description: CEL, true if the selected `record` is what was intended. False is a conflict.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  pending:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: CEL, true if it is too early to judge the selected `record`.
                  result:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over the matching `record`: the result that later callers get.'
                  finalityRef:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked when no record is selected: the provider''s own reference
                      for "this will never happen", or '''' or null if it has given none.'
                  finalityFor:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked with finalityRef: the attempt id or the idempotency key that
                      the refusal itself carries. After the first attempt, a refusal counts only if this
                      names that attempt alone.'
                  endpoint:
                    maxLength: 300
                    pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?/?$
                    type: string
                    description: 'The server''s URL, without the bucket. Omitted: Amazon S3 in the region.'
                  region:
                    default: us-east-1
                    description: The bucket's region.
                    maxLength: 63
                    pattern: ^[a-z0-9][-a-z0-9]*$
                    type: string
                  bucket:
                    description: The bucket's name.
                    maxLength: 63
                    pattern: ^[a-z0-9][-a-z0-9.]+[a-z0-9]$
                    type: string
                  key:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: The key of one object, which may hold placeholders.
                  prefix:
                    maxLength: 1024
                    minLength: 1
                    type: string
                    description: The start of the objects' keys, which may hold placeholders.
                  accessKeyId:
                    required:
                    - secretKeyRef
                    type: object
                    description: The id of an access key that may get objects and list the bucket.
                    properties:
                      secretKeyRef:
                        required:
                        - name
                        - key
                        type: object
                        description: One entry of a Secret. The verifier's pod reads it; the operator
                          does not.
                        properties:
                          name:
                            description: The Secret, in the verifier's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The entry of that Secret.
                            maxLength: 253
                            pattern: ^[-._A-Za-z0-9]+$
                            type: string
                  secretAccessKey:
                    required:
                    - secretKeyRef
                    type: object
                    description: That key's secret.
                    properties:
                      secretKeyRef:
                        required:
                        - name
                        - key
                        type: object
                        description: One entry of a Secret. The verifier's pod reads it; the operator
                          does not.
                        properties:
                          name:
                            description: The Secret, in the verifier's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The entry of that Secret.
                            maxLength: 253
                            pattern: ^[-._A-Za-z0-9]+$
                            type: string
                  sessionToken:
                    required:
                    - secretKeyRef
                    type: object
                    description: The token that comes with a temporary key.
                    properties:
                      secretKeyRef:
                        required:
                        - name
                        - key
                        type: object
                        description: One entry of a Secret. The verifier's pod reads it; the operator
                          does not.
                        properties:
                          name:
                            description: The Secret, in the verifier's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: The entry of that Secret.
                            maxLength: 253
                            pattern: ^[-._A-Za-z0-9]+$
                            type: string
                  tls:
                    type: object
                    x-kubernetes-validations:
                    - message: set cert and key together
                      rule: has(self.cert) == has(self.key)
                    description: A private certificate authority, a client certificate, or both.
                    properties:
                      ca:
                        required:
                        - secretKeyRef
                        type: object
                        description: PEM certificates of the authorities to trust, in place of the public
                          ones.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                      cert:
                        required:
                        - secretKeyRef
                        type: object
                        description: The PEM client certificate to present, followed by any intermediates.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                      key:
                        required:
                        - secretKeyRef
                        type: object
                        description: The unencrypted PEM private key of that certificate.
                        properties:
                          secretKeyRef:
                            required:
                            - name
                            - key
                            type: object
                            description: One entry of a Secret. The verifier's pod reads it; the operator
                              does not.
                            properties:
                              name:
                                description: The Secret, in the verifier's namespace.
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                type: string
                              key:
                                description: The entry of that Secret.
                                maxLength: 253
                                pattern: ^[-._A-Za-z0-9]+$
                                type: string
                  maxPages:
                    default: 20
                    description: How many pages of 100 objects to read. If there are more, the answer
                      is `unknown`.
                    maximum: 1000
                    minimum: 1
                    type: integer
              file:
                required:
                - match
                - volume
                - path
                - format
                type: object
                description: Read records from a file on a volume.
                properties:
                  select:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, true if `record` belongs to this Effect. Omitted: every record
                      does.'
                  match:
                    description: CEL, true if the selected `record` is what was intended. False is a conflict.
                    maxLength: 4096
                    minLength: 1
                    type: string
                  pending:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: CEL, true if it is too early to judge the selected `record`.
                  result:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL over the matching `record`: the result that later callers get.'
                  finalityRef:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked when no record is selected: the provider''s own reference
                      for "this will never happen", or '''' or null if it has given none.'
                  finalityFor:
                    maxLength: 4096
                    minLength: 1
                    type: string
                    description: 'CEL, asked with finalityRef: the attempt id or the idempotency key that
                      the refusal itself carries. After the first attempt, a refusal counts only if this
                      names that attempt alone.'
                  volume:
                    type: object
                    x-kubernetes-validations:
                    - message: set exactly one of persistentVolumeClaim, configMap and secret
                      rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret)].exists_one(given,
                        given)'
                    description: The volume that holds the file.
                    properties:
                      persistentVolumeClaim:
                        required:
                        - claimName
                        type: object
                        description: A PersistentVolumeClaim, mounted read-only.
                        properties:
                          claimName:
                            description: Its name, in the verifier's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                      configMap:
                        required:
                        - name
                        type: object
                        description: A ConfigMap, with a file for each entry.
                        properties:
                          name:
                            description: Its name, in the verifier's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                      secret:
                        required:
                        - secretName
                        type: object
                        description: A Secret, with a file for each entry.
                        properties:
                          secretName:
                            description: Its name, in the verifier's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                  path:
                    description: The file's path within the volume, which may hold placeholders.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  format:
                    description: How the file is written. A CSV file needs a header, within its first
                      50 lines.
                    enum:
                    - JSON
                    - JSONLines
                    - CSV
                    type: string
                  encoding:
                    maxLength: 32
                    pattern: ^[-_.:A-Za-z0-9]+$
                    type: string
                    description: 'The file''s character encoding, such as windows-1252. Omitted: UTF-8.
                      A byte order mark overrides it.'
                  delimiter:
                    default: ','
                    description: What separates the columns of a CSV file. If the header has the columns
                      that the expressions name only under another of these, that one is used.
                    enum:
                    - ','
                    - ;
                    - "\t"
                    - '|'
                    type: string
                  numberFormat:
                    enum:
                    - 1,234.56
                    - 1.234,56
                    - 1 234,56
                    - 1 234.56
                    - 1'234.56
                    type: string
                    description: 'How a CSV file writes the numbers that int() and double() read. Omitted:
                      a number that two formats would read differently, such as 4.200, is `unknown`.'
                  footer:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: The text with which a CSV file's closing lines start. Without them, finding
                      nothing is `unknown`.
                  records:
                    default: body
                    description: 'CEL over the file''s content, `body`: the list of candidate records.'
                    maxLength: 4096
                    minLength: 1
                    type: string
                  missingIsAbsent:
                    default: false
                    description: Whether a missing file, in a directory that exists, means no records.
                      Otherwise it is `unknown`.
                    type: boolean
              pod:
                required:
                - image
                type: object
                description: Run a program of your own, which fetches and judges by itself.
                properties:
                  image:
                    description: The image. Its program reads the file that KUBEFFECT_BINDING names, and
                      writes its answer to the file that KUBEFFECT_OUTPUT names.
                    maxLength: 512
                    pattern: ^\S+$
                    type: string
                  command:
                    maxItems: 64
                    type: array
                    description: What to run, in place of the image's entrypoint.
                    items:
                      maxLength: 32768
                      type: string
                  args:
                    maxItems: 64
                    type: array
                    description: 'Its arguments. Placeholders are not filled: the program reads its binding.'
                    items:
                      maxLength: 32768
                      type: string
                  env:
                    default: []
                    description: Its environment.
                    maxItems: 64
                    type: array
                    items:
                      required:
                      - name
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of value and valueFrom
                        rule: '[has(self.value), has(self.valueFrom)].exists_one(given, given)'
                      properties:
                        name:
                          description: The variable's name.
                          maxLength: 128
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          x-kubernetes-validations:
                          - message: KUBEFFECT_ names are taken
                            rule: '!self.startsWith(''KUBEFFECT_'')'
                        value:
                          maxLength: 32768
                          type: string
                          description: 'Its value. Placeholders are not filled: the program reads its
                            binding.'
                        valueFrom:
                          required:
                          - secretKeyRef
                          type: object
                          description: Where to read its value.
                          properties:
                            secretKeyRef:
                              required:
                              - name
                              - key
                              type: object
                              description: One entry of a Secret. The verifier's pod reads it; the operator
                                does not.
                              properties:
                                name:
                                  description: The Secret, in the verifier's namespace.
                                  maxLength: 253
                                  pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                  type: string
                                key:
                                  description: The entry of that Secret.
                                  maxLength: 253
                                  pattern: ^[-._A-Za-z0-9]+$
                                  type: string
                  volumes:
                    default: []
                    description: Volumes to mount, all read-only.
                    maxItems: 8
                    type: array
                    items:
                      required:
                      - mountPath
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of persistentVolumeClaim, configMap and secret
                        rule: '[has(self.persistentVolumeClaim), has(self.configMap), has(self.secret)].exists_one(given,
                          given)'
                      properties:
                        persistentVolumeClaim:
                          required:
                          - claimName
                          type: object
                          description: A PersistentVolumeClaim, mounted read-only.
                          properties:
                            claimName:
                              description: Its name, in the verifier's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                        configMap:
                          required:
                          - name
                          type: object
                          description: A ConfigMap, with a file for each entry.
                          properties:
                            name:
                              description: Its name, in the verifier's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                        secret:
                          required:
                          - secretName
                          type: object
                          description: A Secret, with a file for each entry.
                          properties:
                            secretName:
                              description: Its name, in the verifier's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                        mountPath:
                          description: Where the program sees it, read-only.
                          maxLength: 256
                          pattern: ^(/[-_A-Za-z0-9][-_.A-Za-z0-9]*)+$
                          type: string
                          x-kubernetes-validations:
                          - message: /tmp and /var/run/kubeffect are taken
                            rule: self != '/tmp' && !self.startsWith('/var/run/kubeffect')
                  resources:
                    type: object
                    description: Its requests and limits. A resource that it does not name gets those
                      of the built-in kinds.
                    properties:
                      requests:
                        maxProperties: 8
                        type: object
                        description: What to reserve, as in a container.
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                      limits:
                        maxProperties: 8
                        type: object
                        description: What it may not exceed, as in a container.
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                  serviceAccountName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: 'The account to run as, whose token is then mounted. Omitted: no token.'
                  imagePullSecrets:
                    default: []
                    description: Secrets for pulling the image.
                    maxItems: 8
                    type: array
                    items:
                      required:
                      - name
                      type: object
                      properties:
                        name:
                          description: Its name, in the verifier's namespace.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                  runAsUser:
                    maximum: 2147483647
                    minimum: 1
                    type: integer
                    description: 'The user and group id to run as. Omitted: the image''s, which must be
                      a number other than 0, unless the platform assigns one.'
          status:
            type: object
            default:
              observedGeneration: -1
            description: Whether the operator found anything wrong with it, and how its Jobs fare.
            properties:
              observedGeneration:
                default: -1
                description: The generation that the conditions describe. It is -1 until the operator
                  has looked.
                type: integer
              conditions:
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                description: Ready; and Stalled while only a change to this object's own spec can make
                  it ready.
                items:
                  required:
                  - type
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: What the condition is about.
                      maxLength: 64
                      type: string
                    status:
                      default: 'True'
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: Why, as a stable code.
                      maxLength: 64
                      type: string
                    message:
                      description: Why, for a person.
                      maxLength: 1024
                      type: string
                    lastTransitionTime:
                      description: When it began.
                      format: date-time
                      pattern: ^[^.]*(\.\d{1,6})?Z$
                      type: string
              jobs:
                type: object
                description: How its Jobs fare, and when the next may start.
                properties:
                  count:
                    minimum: 1
                    type: integer
                    description: How many Jobs have had their turn. The next one is named after this.
                  batchSize:
                    minimum: 1
                    type: integer
                    description: How many checks the next Job may take, judging by the answers so far.
                  notBefore:
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                    description: Before this, another Job would exceed maxRequestsPerSecond.
                  retryAfter:
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                    description: Until when the provider has asked for no requests.
                  failures:
                    minimum: 1
                    type: integer
                    description: How many Jobs in a row could read nothing.
                  backoff:
                    required:
                    - until
                    - cause
                    type: object
                    description: The wait after such a Job.
                    properties:
                      until:
                        description: When scheduled checks go on. A requested check does not wait for
                          this.
                        format: date-time
                        pattern: ^[^.]*(\.\d{1,6})?Z$
                        type: string
                      generation:
                        type: integer
                        description: The verifier's generation at the time. An edit ends the wait.
                      cause:
                        description: Why the last Job answered nothing.
                        maxLength: 900
                        type: string
                  refusal:
                    maxLength: 900
                    type: string
                    description: Why the API server refuses its Jobs.
