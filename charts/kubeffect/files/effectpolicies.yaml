# Written by `make generate`. Change sdk/kubeffect instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: effectpolicies.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  group: kubeffect.io
  scope: Namespaced
  conversion:
    strategy: None
  names:
    kind: EffectPolicy
    listKind: EffectPolicyList
    plural: effectpolicies
    singular: effectpolicy
    categories:
    - kubeffect
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Actions
      type: string
      jsonPath: .spec.actions
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Doubts
      type: integer
      jsonPath: .status.doubts
    - name: Paused
      type: string
      jsonPath: .status.conditions[?(@.type=="Paused")].reason
    - name: Lease
      type: string
      jsonPath: .spec.lease
    - name: Verifier
      type: string
      jsonPath: .spec.verification.verifier
    - name: Retain
      type: string
      jsonPath: .spec.retain
      priority: 1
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
        description: Allows actions to run in this namespace. An action that no policy names is denied.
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
            - actions
            type: object
            x-kubernetes-validations:
            - message: 'key cannot be changed or removed: under new keys, recorded calls would run again.
                If you mean to, as after a typo, name the old key in replacesKey'
              rule: '!has(oldSelf.key) || (has(self.key) && self.key == oldSelf.key) || (has(self.replacesKey)
                && self.replacesKey == oldSelf.key)'
            description: The actions, and their settings.
            properties:
              actions:
                description: 'The actions that this policy allows: exact names, or prefixes that end in
                  `*`. Among policies an exact name wins, then the longest prefix. A tie denies.'
                maxItems: 64
                minItems: 1
                type: array
                items:
                  maxLength: 128
                  pattern: ^(\*|[A-Za-z0-9][A-Za-z0-9._:/-]*\*?)$
                  type: string
              mode:
                enum:
                - Enforce
                - Observe
                type: string
                description: 'Observe: nothing is protected. Every call runs, and what Enforce would have
                  done is counted. Omitted: Enforce.'
              key:
                maxLength: 1024
                minLength: 1
                type: string
                description: The key that calls must have, as a template such as `refund:{request_id}`.
                  A call with another is denied. Once set, it is changed or removed only with replacesKey.
              replacesKey:
                maxLength: 1024
                minLength: 1
                type: string
                description: The key that this update changes or removes, exactly as it was. Calls that
                  were recorded under the old key would run again under the new one. It has no other effect.
              record:
                maxItems: 32
                type: array
                description: The arguments to store on the Effect, for people and verifiers. `order.id`
                  stores one field of an argument. All others are stored only as part of a digest.
                items:
                  maxLength: 128
                  pattern: ^[^.\s{}*]+(\.[^.\s{}*]+)*$
                  type: string
              lease:
                default: 1m
                description: How long a silent worker is trusted to be running. A live worker renews it.
                maxLength: 21
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              maxDuration:
                default: 1h
                description: How long after its claim an attempt's lease lapses, even if its worker is
                  alive.
                maxLength: 21
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
              maxAttempts:
                maximum: 1000000
                minimum: 1
                type: integer
                description: 'How many attempts one key may have. Omitted: no limit.'
              storeResult:
                default: true
                description: Whether to store the result for replay. If false, a later caller gets AlreadyCommitted.
                type: boolean
              rules:
                maxItems: 64
                minItems: 1
                type: array
                description: 'The first rule that matches decides. A call is denied if none matches, or
                  if one fails before that. Omitted: every call is allowed.'
                items:
                  required:
                  - decision
                  type: object
                  properties:
                    when:
                      maxLength: 2048
                      minLength: 1
                      type: string
                      description: 'CEL over `args`, `action`, `user` and `context` that gives true or
                        false. Omitted: every call.'
                    decision:
                      enum:
                      - Allow
                      - Deny
                      - RequireApproval
                      type: string
                      description: What becomes of a call that matches.
              paused:
                default: false
                description: Whether to refuse new attempts. Replays, reports and verification go on.
                type: boolean
              pauseAfter:
                maximum: 1000000
                minimum: 1
                type: integer
                description: 'Refuse new attempts while status.doubts is at least this. Omitted: never.'
              approvals:
                type: object
                description: 'What a rule''s RequireApproval takes. Omitted: one approval, which counts
                  for 15m.'
                properties:
                  required:
                    default: 1
                    description: How many different people must approve. The requester is never one of
                      them.
                    maximum: 8
                    minimum: 1
                    type: integer
                  expiresAfter:
                    default: 15m
                    description: How long an approval counts, from when it was given.
                    maxLength: 21
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1s
                      rule: duration(self) >= duration('1s')
              verification:
                type: object
                x-kubernetes-validations:
                - message: spec.verification.verifier is required, except to set only minStrength, for
                    hooks
                  rule: has(self.verifier) || (has(self.minStrength) && self.when == 'OnRequest')
                description: How to check what happened.
                properties:
                  verifier:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The EffectVerifier, in this namespace, that reads the truth about these
                      actions.
                  when:
                    enum:
                    - OnRequest
                    - OnDoubt
                    - Always
                    type: string
                    default: OnRequest
                    description: 'OnRequest: check only when asked. OnDoubt: also check each doubt, on
                      the schedule. Always: also confirm each call that is claimed from now on and commits.'
                  schedule:
                    default:
                    - 10s
                    - 1m
                    - 10m
                    description: With OnDoubt or Always, the wait before each check. One more comes just
                      after the verifier's absenceIsFinalAfter. After the last, a doubt waits for a person.
                    maxItems: 16
                    minItems: 1
                    type: array
                    x-kubernetes-validations:
                    - message: each wait must be at least 1s
                      rule: self.all(wait, duration(wait) >= duration('1s'))
                    items:
                      maxLength: 21
                      minLength: 2
                      pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                      type: string
                  minStrength:
                    enum:
                    - PersistedState
                    - IndependentSession
                    - IndependentSystem
                    type: string
                    description: 'Weaker evidence, from a verifier or a hook, settles and confirms nothing.
                      From weakest to strongest: PersistedState, IndependentSession, IndependentSystem.
                      Omitted: any counts.'
              onDoubt:
                enum:
                - Alert
                - Silent
                type: string
                description: 'Silent: for calls that nothing can look up. A doubt keeps its key blocked,
                  asks for no attention, and callers get the reason GivenUp. It holds for new attempts.
                  Omitted: Alert.'
              links:
                maxItems: 8
                type: array
                description: Where a person can look a call up, such as the provider's dashboard. The
                  inbox and `kubeffect show` fill them in for each Effect.
                items:
                  required:
                  - title
                  - url
                  type: object
                  properties:
                    title:
                      description: What the link says, such as `Open in Stripe`.
                      maxLength: 64
                      minLength: 1
                      type: string
                    url:
                      description: With a verifier's placeholders after the host, such as `{payment_id}`
                        or `{idempotencyKey}`. Their values are escaped.
                      maxLength: 2048
                      pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?([/?#]([^\s{}]|\{[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z0-9_]+)*\})*)?$
                      type: string
              retain:
                maxLength: 21
                minLength: 2
                pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                type: string
                description: 'How long after its last activity a settled Effect is deleted. Deletion re-arms
                  the key: a later call with it runs again. Omitted: Effects are kept for ever.'
                x-kubernetes-validations:
                - message: must be at least 1s
                  rule: duration(self) >= duration('1s')
          status:
            type: object
            default:
              observedGeneration: -1
            description: What the operator found wrong with it, its doubts, and the condition Paused if
              it is.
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
              doubts:
                minimum: 0
                type: integer
                description: 'How many Effects of these actions need attention for an unknown outcome,
                  a lapsed lease or a conflict, or are in doubt under `onDoubt: Silent`, when the operator
                  last counted.'
