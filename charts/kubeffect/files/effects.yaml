# Written by `make generate`. Change sdk/kubeffect instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: effects.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  group: kubeffect.io
  scope: Namespaced
  conversion:
    strategy: None
  names:
    kind: Effect
    listKind: EffectList
    plural: effects
    singular: effect
    categories:
    - kubeffect
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Action
      type: string
      jsonPath: .spec.action
    - name: Key
      type: string
      jsonPath: .spec.key
    - name: State
      type: string
      jsonPath: .status.state
    - name: Attempt
      type: integer
      jsonPath: .spec.attempt.number
    - name: Attention
      type: string
      jsonPath: .status.attention
    - name: Verdict
      type: string
      jsonPath: .status.lastHandledReconcile.verdict
      priority: 1
    - name: Host
      type: string
      jsonPath: .spec.attempt.host
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    selectableFields:
    - jsonPath: .status.state
    - jsonPath: .status.attention
    - jsonPath: .status.ready.acknowledged
    - jsonPath: .spec.action
    - jsonPath: .spec.key
    - jsonPath: .spec.attempt.compensates
    - jsonPath: .spec.attempt.idempotencyKey
    - jsonPath: .spec.attempt.number
    schema:
      openAPIV3Schema:
        description: 'The record of one outside call: what was asked, and what is known of its outcome.'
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
            - action
            - key
            - attempt
            type: object
            description: What was asked.
            properties:
              action:
                description: What kind of call this is, such as `stripe.refund`. Immutable.
                maxLength: 128
                pattern: ^[A-Za-z0-9][A-Za-z0-9._:/-]*$
                type: string
              key:
                description: The call's business identity, unique in the namespace across actions. Immutable.
                maxLength: 1024
                minLength: 1
                type: string
              attempt:
                required:
                - number
                - id
                - by
                - argumentsDigest
                - idempotencyKey
                type: object
                description: The latest attempt. Only the next claim replaces it.
                properties:
                  number:
                    description: Counts from 1.
                    minimum: 1
                    type: integer
                  id:
                    description: Random, and new at every claim. It tells a caller that a claim is its
                      own.
                    maxLength: 128
                    minLength: 1
                    type: string
                  by:
                    description: The authenticated user who made the claim.
                    maxLength: 512
                    minLength: 1
                    type: string
                  host:
                    maxLength: 253
                    type: string
                    description: The host name that the worker reported. In a cluster that is its pod.
                  worker:
                    required:
                    - pid
                    - startTicks
                    - bootId
                    - pidNamespace
                    type: object
                    x-kubernetes-map-type: atomic
                    description: The process that made the claim. Without it, nobody can know that the
                      worker is gone.
                    properties:
                      pid:
                        description: Its id, in its own PID namespace.
                        minimum: 1
                        type: integer
                      startTicks:
                        description: When it started, in clock ticks since the boot. It tells apart two
                          uses of one id.
                        minimum: 0
                        type: integer
                      bootId:
                        description: The id of the kernel's present boot.
                        maxLength: 64
                        type: string
                      pidNamespace:
                        description: The inode number of its PID namespace.
                        minimum: 0
                        type: integer
                      command:
                        required:
                        - pid
                        - startTicks
                        type: object
                        description: The process that makes the call for it, as under `kubeffect exec`.
                        properties:
                          pid:
                            description: Its id, in its own PID namespace.
                            minimum: 1
                            type: integer
                          startTicks:
                            description: When it started, in clock ticks since the boot. It tells apart
                              two uses of one id.
                            minimum: 0
                            type: integer
                      container:
                        required:
                        - name
                        - pod
                        - podUid
                        - aliveAt
                        type: object
                        description: The container that it runs in, if it could tell.
                        properties:
                          name:
                            description: The container's name in its pod.
                            maxLength: 63
                            type: string
                          pod:
                            description: The pod's name. Its namespace is that of the service account
                              in `by`.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          podUid:
                            description: The pod's uid. It must be the one that the caller's token is
                              bound to.
                            maxLength: 64
                            type: string
                          aliveAt:
                            description: A time at which the process ran, by the node's clock. An exit
                              up to then is an earlier instance's.
                            format: date-time
                            pattern: ^[^.]*(\.\d{1,6})?Z$
                            type: string
                  caller:
                    maxLength: 128
                    minLength: 1
                    type: string
                    description: 'Through a proxy that tells its callers apart: a salted hash of the headers
                      that do.'
                  traceId:
                    maxLength: 32
                    pattern: ^[0-9a-f]{32}$
                    type: string
                    description: The id of the OpenTelemetry trace that the call was part of, if it was
                      traced.
                  argumentsDigest:
                    description: A SHA-256 digest of the call's arguments, without those that are at their
                      default. It is `any` on a seeded Effect, which replays for any arguments.
                    maxLength: 128
                    minLength: 1
                    type: string
                  fullArguments:
                    required:
                    - paths
                    - digest
                    type: object
                    x-kubernetes-map-type: atomic
                    description: The arguments with their defaults. A repeat must agree on these.
                    properties:
                      paths:
                        description: The declared names that the call had, such as `order.amount`, defaults
                          included.
                        maxItems: 64
                        type: array
                        items:
                          maxLength: 128
                          type: string
                      digest:
                        description: One SHA-256 digest over the values at all of those paths.
                        maxLength: 128
                        minLength: 1
                        type: string
                  arguments:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The arguments that the policy's `record` names.
                  context:
                    maxLength: 2048
                    type: string
                    description: What the caller gave to `kubeffect.context`, as JSON text. It is the
                      caller's own word.
                  idempotencyKey:
                    description: The key for the provider. It stays the same while any attempt may have
                      used it.
                    maxLength: 255
                    minLength: 1
                    type: string
                  policy:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: The EffectPolicy that allowed the attempt.
                  policyGeneration:
                    type: integer
                    description: That policy's generation at the time.
                  confirm:
                    type: boolean
                    description: 'Whether that policy had `verification.when: Always`, so that a commit
                      is to be confirmed.'
                  silent:
                    type: boolean
                    description: 'Whether that policy had `onDoubt: Silent`, so that a doubt is given
                      up at once.'
                  approvalsRequired:
                    maximum: 8
                    minimum: 1
                    type: integer
                    description: How many people must approve it before it starts. Absent if the policy
                      asked for none.
                  compensates:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: 'On an undo: the name of the committed Effect that it undoes.'
                  wouldRefuse:
                    maxLength: 64
                    type: string
                    description: 'Under `mode: Observe`: the reason for which Enforce would not have started
                      this attempt.'
                x-kubernetes-map-type: atomic
              resolution:
                required:
                - attempt
                - outcome
                - by
                - reason
                type: object
                x-kubernetes-validations:
                - message: result goes only with COMMITTED, and newIdempotencyKey and permanent only with
                    FAILED
                  rule: (!has(self.result) || self.outcome == 'COMMITTED') && (self.outcome == 'FAILED'
                    || !(self.?newIdempotencyKey.orValue(false) || self.?permanent.orValue(false)))
                description: A person's word on what happened. The operator records or rejects it, and
                  removes it.
                properties:
                  attempt:
                    description: 'The attempt that you looked into: `spec.attempt.number`.'
                    minimum: 1
                    type: integer
                  outcome:
                    description: 'COMMITTED: it happened. FAILED: it did not and never will, so the call
                      may run again. AMBIGUOUS: you looked and cannot tell; the key stays blocked.'
                    enum:
                    - COMMITTED
                    - FAILED
                    - AMBIGUOUS
                    type: string
                  by:
                    description: Your user name, as `kubectl auth whoami` prints it.
                    maxLength: 512
                    minLength: 1
                    type: string
                  reason:
                    description: How you know. It is kept in the history.
                    maxLength: 1024
                    minLength: 1
                    type: string
                  result:
                    maxLength: 16384
                    type: string
                    description: 'With COMMITTED: the result for later callers, as JSON text. It may add
                      or correct the result of an Effect that is already COMMITTED.'
                  newIdempotencyKey:
                    type: boolean
                    description: 'With FAILED: give the next attempt a new idempotency key, for a provider
                      that has cached an error under the old one. The Effect may already be FAILED.'
                  permanent:
                    type: boolean
                    description: 'With FAILED: these arguments are not tried again. The Effect may already
                      be FAILED.'
                  seen:
                    minimum: 0
                    type: integer
                    description: How many entries `status.history` had when you read it. Required on a
                      Conflict.
              approvals:
                maxProperties: 32
                type: object
                description: Each approver's word on the request, under their user name as `kubectl auth
                  whoami` prints it. The next claim removes them all.
                additionalProperties:
                  required:
                  - attempt
                  - decision
                  - at
                  type: object
                  properties:
                    attempt:
                      description: 'The attempt whose arguments you read: `spec.attempt.number`.'
                      minimum: 1
                      type: integer
                    decision:
                      description: 'Approve: it may run once. Deny: these arguments never run under this
                        key.'
                      enum:
                      - Approve
                      - Deny
                      type: string
                    at:
                      description: The time now, as `date -u +%FT%TZ` prints it. An approval expires,
                        counting from here.
                      format: date-time
                      pattern: ^[1-9][-0-9]{9}T[:0-9]{8}Z$
                      type: string
                    reason:
                      maxLength: 256
                      type: string
                      description: Why. It is kept in the history.
              mirror:
                required:
                - ledger
                - row
                type: object
                description: 'On a mirror: the PostgreSQL row that is the record. Immutable. The operator
                  carries a resolution, an approval or a reconcile annotation there, and only then does
                  it count.'
                properties:
                  ledger:
                    description: The id of the database that keeps the record.
                    maxLength: 128
                    minLength: 1
                    type: string
                  row:
                    description: The record's id there.
                    maxLength: 128
                    minLength: 1
                    type: string
          status:
            required:
            - state
            type: object
            default:
              state: AMBIGUOUS
              attention: OutcomeUnknown
              history: []
            description: What is known.
            properties:
              state:
                enum:
                - PENDING_APPROVAL
                - EXECUTING
                - COMMITTED
                - FAILED
                - AMBIGUOUS
                type: string
                description: 'PENDING_APPROVAL: requested, and not started. EXECUTING: claimed, and not
                  yet reported. COMMITTED: it happened. FAILED: it did not, and may run again. AMBIGUOUS:
                  nobody knows, and retries are refused.'
              attention:
                enum:
                - OutcomeUnknown
                - LeaseExpired
                - Conflict
                - AwaitingApproval
                type: string
                description: Why someone should look at it. Absent if nobody need.
              leaseExpiresAt:
                format: date-time
                pattern: ^[^.]*(\.\d{1,6})?Z$
                type: string
                description: Until when the attempt's worker is trusted to be running, by the API server's
                  clock. Past it, EXECUTING reads as AMBIGUOUS.
              workerGone:
                required:
                - attemptId
                - at
                - by
                - reason
                type: object
                description: That the worker of an attempt that never reported has ended, and so cannot
                  send.
                properties:
                  attemptId:
                    description: The attempt whose worker this is. It says nothing of any other.
                    maxLength: 128
                    minLength: 1
                    type: string
                  at:
                    description: When the end was seen, by the API server's clock.
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                  by:
                    description: Who saw it.
                    maxLength: 512
                    minLength: 1
                    type: string
                  reason:
                    description: ContainerExited, on the kubelet's word; or ProcessEnded, seen from the
                      same machine.
                    maxLength: 64
                    type: string
                  message:
                    maxLength: 256
                    type: string
                    description: What the kubelet said of the exit.
              ready:
                required:
                - attemptId
                - at
                - acknowledged
                type: object
                description: That a call which was held up has its answer, so that the work can go on.
                properties:
                  attemptId:
                    description: The attempt whose doubt or request has had its answer.
                    maxLength: 128
                    minLength: 1
                    type: string
                  at:
                    description: When it did.
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                  approvalsDigest:
                    maxLength: 128
                    minLength: 1
                    type: string
                    description: 'If that answer is in `spec.approvals`: a SHA-256 digest of them.'
                  acknowledged:
                    description: Whether the application has taken the work up.
                    type: boolean
              result:
                maxLength: 16384
                type: string
                description: What later callers get, as JSON text.
              facts:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: What the executor bound for the verifier before it sent the call.
              observed:
                type: object
                description: 'The calls that ran under `mode: Observe`, and that Enforce would have stopped.'
                properties:
                  attemptId:
                    maxLength: 128
                    minLength: 1
                    type: string
                    description: The latest attempt beside which a call ran unclaimed. Only a person can
                      make it FAILED.
                  lastCallId:
                    maxLength: 128
                    minLength: 1
                    type: string
                    description: Random, and new at every such call. It tells a caller that it has been
                      counted.
                  lastCallAt:
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                    description: When the latest such call was counted.
                  wouldReplay:
                    minimum: 1
                    type: integer
                    description: How many would have got the stored result.
                  wouldRefuse:
                    maxProperties: 16
                    type: object
                    description: How many would have been refused, by reason. The latest attempt's own
                      `wouldRefuse` is added only when another replaces it.
                    additionalProperties:
                      type: integer
              history:
                default: []
                description: What happened, oldest first. Append-only.
                maxItems: 128
                type: array
                items:
                  required:
                  - at
                  - by
                  - attempt
                  - source
                  - reason
                  - state
                  type: object
                  properties:
                    at:
                      description: When, by the API server's clock.
                      format: date-time
                      pattern: ^[^.]*(\.\d{1,6})?Z$
                      type: string
                    by:
                      description: Who said so.
                      maxLength: 512
                      minLength: 1
                      type: string
                    attempt:
                      description: Which attempt it is about.
                      minimum: 1
                      type: integer
                    source:
                      enum:
                      - Caller
                      - Executor
                      - Verifier
                      - Resolution
                      - Restore
                      - Approver
                      type: string
                      description: In what role they spoke.
                    reason:
                      description: What they said, as a stable code.
                      maxLength: 64
                      type: string
                    state:
                      enum:
                      - PENDING_APPROVAL
                      - EXECUTING
                      - COMMITTED
                      - FAILED
                      - AMBIGUOUS
                      type: string
                      description: The Effect's state afterwards.
                    message:
                      maxLength: 1024
                      type: string
                      description: An exception's type, the text of a NotExecuted, a person's reason,
                        or what a backup held.
                    result:
                      maxLength: 16384
                      type: string
                      description: The result that came with a late success, a correction or evidence,
                        as JSON text.
                    argumentsDigest:
                      maxLength: 128
                      minLength: 1
                      type: string
                      description: The arguments that this late success, backup, denial or permanent refusal
                        is about.
                    fullArguments:
                      required:
                      - paths
                      - digest
                      type: object
                      x-kubernetes-map-type: atomic
                      description: The same arguments with their defaults.
                      properties:
                        paths:
                          description: The declared names that the call had, such as `order.amount`, defaults
                            included.
                          maxItems: 64
                          type: array
                          items:
                            maxLength: 128
                            type: string
                        digest:
                          description: One SHA-256 digest over the values at all of those paths.
                          maxLength: 128
                          minLength: 1
                          type: string
                    permanent:
                      type: boolean
                      description: 'On a failure: those arguments are not tried again.'
                    replaced:
                      required:
                      - argumentsDigest
                      type: object
                      description: 'On a claim with other arguments: those of the attempt before it.'
                      properties:
                        argumentsDigest:
                          description: As in `spec.attempt`.
                          maxLength: 128
                          minLength: 1
                          type: string
                        fullArguments:
                          required:
                          - paths
                          - digest
                          type: object
                          x-kubernetes-map-type: atomic
                          description: As in `spec.attempt`.
                          properties:
                            paths:
                              description: The declared names that the call had, such as `order.amount`,
                                defaults included.
                              maxItems: 64
                              type: array
                              items:
                                maxLength: 128
                                type: string
                            digest:
                              description: One SHA-256 digest over the values at all of those paths.
                              maxLength: 128
                              minLength: 1
                              type: string
                        idempotencyKey:
                          maxLength: 255
                          minLength: 1
                          type: string
                          description: The key that these arguments get again, because the provider may
                            know them by it.
                    replacedAdoptedKey:
                      maxLength: 255
                      minLength: 1
                      type: string
                      description: 'On a claim with another idempotency key: the adopted one, which evidence
                        may yet name.'
                    approved:
                      required:
                      - requestedBy
                      - approvals
                      type: object
                      description: 'On the claim that starts a request: who asked, and who approved.'
                      properties:
                        requestedBy:
                          description: Who made the request.
                          maxLength: 512
                          minLength: 1
                          type: string
                        approvals:
                          description: The approvals that were used, by user name.
                          maxProperties: 8
                          type: object
                          additionalProperties:
                            required:
                            - attempt
                            - decision
                            - at
                            type: object
                            properties:
                              attempt:
                                description: 'The attempt whose arguments you read: `spec.attempt.number`.'
                                minimum: 1
                                type: integer
                              decision:
                                description: 'Approve: it may run once. Deny: these arguments never run
                                  under this key.'
                                enum:
                                - Approve
                                - Deny
                                type: string
                              at:
                                description: The time now, as `date -u +%FT%TZ` prints it. An approval
                                  expires, counting from here.
                                format: date-time
                                pattern: ^[1-9][-0-9]{9}T[:0-9]{8}Z$
                                type: string
                              reason:
                                maxLength: 256
                                type: string
                                description: Why. It is kept in the history.
                    evidence:
                      required:
                      - strength
                      - observed
                      - verdict
                      - readAt
                      type: object
                      description: What a verifier found.
                      properties:
                        verifier:
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                          type: string
                          description: The EffectVerifier that was asked. Absent if a hook was, or the
                            evidence was pushed.
                        hook:
                          maxLength: 253
                          type: string
                          description: The application's own function that was asked, in the caller's
                            process.
                        source:
                          maxLength: 253
                          type: string
                          description: 'On evidence that was pushed: where it came from, such as a webhook.'
                        strength:
                          enum:
                          - PersistedState
                          - IndependentSession
                          - IndependentSystem
                          type: string
                          description: How independent its source is.
                        observed:
                          enum:
                          - present
                          - absent
                          - conflicting
                          - unknown
                          type: string
                          description: What it saw.
                        verdict:
                          enum:
                          - confirmed
                          - refuted
                          - indeterminate
                          type: string
                          description: What that means for the attempt.
                        readAt:
                          description: The read began no earlier than this.
                          format: date-time
                          pattern: ^[^.]*(\.\d{1,6})?Z$
                          type: string
                        finalityRef:
                          maxLength: 256
                          type: string
                          description: The provider's own word that the call will never take effect.
                        underLease:
                          type: boolean
                          description: That word was pushed while the worker could still send, so it never
                            becomes final.
                        workerGoneAt:
                          format: date-time
                          pattern: ^[^.]*(\.\d{1,6})?Z$
                          type: string
                          description: 'On a final absence, if the attempt never reported: `status.workerGone.at`.'
                        workerGoneBy:
                          maxLength: 512
                          minLength: 1
                          type: string
                          description: With that, `status.workerGone.by`, which the next claim removes.
                        transactionAborted:
                          type: boolean
                          description: 'On a final absence: PostgreSQL said that the attempt''s bound
                            transaction aborted.'
                        summary:
                          maxLength: 512
                          type: string
                          description: Counts, references and hashes from the read, or why it failed.
              conditions:
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                description: 'The conditions that hold now: LeaseExpired, Conflict, FactReplaced, ScheduleEnded,
                  ResolutionOvertaken, ResolutionRejected and ResultNotStored.'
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
              check:
                required:
                - job
                - attempt
                - attemptId
                - verifier
                - strength
                - startedAt
                type: object
                description: The verifier Job that is running.
                properties:
                  job:
                    description: The verifier Job.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  request:
                    maxLength: 128
                    type: string
                    description: The annotation value that it answers.
                  attempt:
                    description: The attempt that it asks about.
                    minimum: 1
                    type: integer
                  attemptId:
                    description: That attempt's id, which the answer must repeat.
                    maxLength: 128
                    minLength: 1
                    type: string
                  factsDigest:
                    maxLength: 128
                    minLength: 1
                    type: string
                    description: A digest of the bound facts that the Job was given. Absent if there were
                      none.
                  verifier:
                    description: The EffectVerifier that it runs.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  strength:
                    enum:
                    - PersistedState
                    - IndependentSession
                    - IndependentSystem
                    type: string
                    description: That verifier's strength when the Job was made.
                  absenceIsFinalAfter:
                    minimum: 0
                    type: integer
                    description: That verifier's window when the Job was made, in seconds.
                  quietSince:
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                    description: Since when the worker could no longer send, as was known when the Job
                      was made.
                  asksTransaction:
                    type: boolean
                    description: Whether the verifier asks PostgreSQL what became of the bound transaction.
                  minStrength:
                    enum:
                    - PersistedState
                    - IndependentSession
                    - IndependentSystem
                    type: string
                    description: The policy's minStrength when the Job was made.
                  startedAt:
                    description: Just before the Job was created, so before the read began.
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                  batch:
                    required:
                    - size
                    type: object
                    description: How it shares that Job with other checks.
                    properties:
                      size:
                        description: How many checks share the Job.
                        minimum: 1
                        type: integer
                      limit:
                        minimum: 1
                        type: integer
                        description: The most that may share one with this check, since a larger Job gave
                          it no answer.
                      losses:
                        minimum: 1
                        type: integer
                        description: How many Jobs gave it no answer, for a cause that a smaller Job cannot
                          help.
                      runsAgain:
                        type: boolean
                        description: The Job has ended with no answer for it, and it waits for another.
              checks:
                minimum: 0
                type: integer
                description: How many checks have finished, whether or not the history lists them.
              schedule:
                required:
                - attempt
                - beganAt
                - checks
                - waitingSince
                type: object
                description: How far the checks that the policy schedules have come. Absent once they
                  have an answer.
                properties:
                  attempt:
                    description: The attempt that is being checked.
                    minimum: 1
                    type: integer
                  beganAt:
                    description: When it came into doubt, or was committed.
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                  checks:
                    description: How many of the waits in the policy's schedule have had their check.
                    minimum: 0
                    type: integer
                  waitingSince:
                    description: When the present wait began.
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                  lastReadAt:
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                    description: When the last finished check began.
                  nextCheckAt:
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
                    description: When the next check is due. Absent if none is.
              lastHandledReconcile:
                required:
                - request
                - verdict
                - reason
                - message
                - at
                type: object
                description: The answer to the latest `kubeffect.io/reconcile` annotation.
                properties:
                  request:
                    description: The annotation value.
                    maxLength: 128
                    type: string
                  verdict:
                    enum:
                    - confirmed
                    - refuted
                    - indeterminate
                    type: string
                    description: What was found. A request that could not be served is indeterminate.
                  reason:
                    description: Why, as a stable code.
                    maxLength: 64
                    type: string
                  message:
                    description: Why, for a person.
                    maxLength: 1024
                    type: string
                  at:
                    description: When it was answered.
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
              mirror:
                required:
                - version
                - keptUntil
                type: object
                description: 'On a mirror: what the operator last copied from the row.'
                properties:
                  version:
                    description: The version of the row that is shown.
                    maxLength: 128
                    minLength: 1
                    type: string
                  request:
                    maxLength: 128
                    type: string
                    description: That row's reconcile annotation. Any other value here is a message.
                  approvals:
                    maxProperties: 32
                    type: object
                    description: That row's approvals. Any change to them in `spec.approvals` is a message.
                    additionalProperties:
                      required:
                      - attempt
                      - decision
                      - at
                      type: object
                      properties:
                        attempt:
                          description: 'The attempt whose arguments you read: `spec.attempt.number`.'
                          minimum: 1
                          type: integer
                        decision:
                          description: 'Approve: it may run once. Deny: these arguments never run under
                            this key.'
                          enum:
                          - Approve
                          - Deny
                          type: string
                        at:
                          description: The time now, as `date -u +%FT%TZ` prints it. An approval expires,
                            counting from here.
                          format: date-time
                          pattern: ^[1-9][-0-9]{9}T[:0-9]{8}Z$
                          type: string
                        reason:
                          maxLength: 256
                          type: string
                          description: Why. It is kept in the history.
                  keptUntil:
                    description: After this, the mirror is deleted if its row needs nobody.
                    format: date-time
                    pattern: ^[^.]*(\.\d{1,6})?Z$
                    type: string
            x-kubernetes-map-type: atomic
        x-kubernetes-validations:
        - rule: |-
            has(self.spec.mirror) || has(oldSelf.spec.mirror) || has(self.status.mirror)
            ? (has(self.spec.mirror) && has(oldSelf.spec.mirror) && has(self.status.mirror) && self.spec.mirror == oldSelf.spec.mirror && self.spec.key == oldSelf.spec.key && self.spec.action == oldSelf.spec.action)
            && ((has(oldSelf.status.mirror) ? has(self.status.mirror) && self.status.mirror == oldSelf.status.mirror : !has(self.status.mirror))
              ? (self.spec.attempt == oldSelf.spec.attempt && self.status == oldSelf.status)
                && (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))
                  ? (oldSelf.status.state == 'PENDING_APPROVAL')
                    && (!has(self.spec.approvals) || self.spec.approvals.all(user, approval, approval.attempt == self.spec.attempt.number))
                    && (!has(oldSelf.spec.approvals) || oldSelf.spec.approvals.all(user, approval, approval.decision == 'Approve' || (has(self.spec.approvals) && user in self.spec.approvals && self.spec.approvals[user] == approval)))
                  : true)
              : true)
            : ([self.status].all(n, n.state == 'COMMITTED' && size(n.history) == 2
              && !has(n.attention) && !has(n.conditions) && !has(n.observed)
              && [oldSelf.status].all(o, o.state == 'EXECUTING' && size(o.history) == 1 && !has(o.attention)
                && !has(o.observed))
              && [n.history[1]].all(e, e.source == 'Executor' && e.state == 'COMMITTED'
                && e.attempt == self.spec.attempt.number))
            && self.status.history[0] == oldSelf.status.history[0] && self.spec == oldSelf.spec)
            || ((size(self.status.history) - size(oldSelf.status.history) in [0, 1] && oldSelf.status.history.all(i, e, self.status.history[i] == e))
            && (self.spec != oldSelf.spec
              ? (self.spec.action == oldSelf.spec.action)
                && (self.spec.key == oldSelf.spec.key)
                && (self.spec.attempt != oldSelf.spec.attempt
                  ? ((oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) && self.status.state in ['EXECUTING', 'PENDING_APPROVAL'])
                    && (self.spec.attempt.id != oldSelf.spec.attempt.id)
                    && (!has(oldSelf.spec.resolution) || oldSelf.spec.resolution.outcome != 'COMMITTED')
                    && (self.spec.attempt.?wouldRefuse.orValue('') == 'PermanentlyRefused' || !oldSelf.status.history.exists(e, has(e.permanent) && e.permanent && has(e.argumentsDigest) && (has(e.fullArguments) && has(self.spec.attempt.fullArguments) ? e.fullArguments.digest == self.spec.attempt.fullArguments.digest : e.argumentsDigest == self.spec.attempt.argumentsDigest)))
                    && (!has(self.spec.approvals))
                    && (!(oldSelf.status.state == 'PENDING_APPROVAL') || !has(oldSelf.spec.approvals) || oldSelf.spec.approvals.all(user, approval, approval.decision == 'Approve'))
                    && (oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number
                      ? (self.status.state == 'EXECUTING' && self.spec.attempt.argumentsDigest == oldSelf.spec.attempt.argumentsDigest && (has(oldSelf.spec.attempt.arguments) ? has(self.spec.attempt.arguments) && self.spec.attempt.arguments == oldSelf.spec.attempt.arguments : !has(self.spec.attempt.arguments)) && self.spec.attempt.idempotencyKey == oldSelf.spec.attempt.idempotencyKey && has(self.spec.attempt.approvalsRequired) && self.spec.attempt.approvalsRequired == oldSelf.spec.attempt.approvalsRequired)
                        && (size(self.status.history) > size(oldSelf.status.history) && has(self.status.history[size(self.status.history) - 1].approved) && has(oldSelf.spec.approvals) && self.status.history[size(self.status.history) - 1].approved.requestedBy == oldSelf.spec.attempt.by && size(self.status.history[size(self.status.history) - 1].approved.approvals) >= oldSelf.spec.attempt.approvalsRequired && self.status.history[size(self.status.history) - 1].approved.approvals.all(user, approval, user != self.spec.attempt.by && user in oldSelf.spec.approvals && oldSelf.spec.approvals[user].at == approval.at && oldSelf.spec.approvals[user].attempt == approval.attempt && approval.decision == 'Approve' && (has(oldSelf.spec.approvals[user].reason) ? has(approval.reason) && approval.reason == oldSelf.spec.approvals[user].reason : !has(approval.reason))))
                      : (self.spec.attempt.number == oldSelf.spec.attempt.number + 1)
                        && ((self.status.state == 'PENDING_APPROVAL') == has(self.spec.attempt.approvalsRequired))
                        && (!(oldSelf.status.state == 'PENDING_APPROVAL') || self.spec.attempt.argumentsDigest != oldSelf.spec.attempt.argumentsDigest || !(has(oldSelf.spec.attempt.fullArguments) ? has(self.spec.attempt.fullArguments) && self.spec.attempt.fullArguments == oldSelf.spec.attempt.fullArguments : !has(self.spec.attempt.fullArguments)) || !(has(oldSelf.spec.attempt.arguments) ? has(self.spec.attempt.arguments) && self.spec.attempt.arguments == oldSelf.spec.attempt.arguments : !has(self.spec.attempt.arguments)) || !(has(oldSelf.spec.attempt.policy) ? has(self.spec.attempt.policy) && self.spec.attempt.policy == oldSelf.spec.attempt.policy : !has(self.spec.attempt.policy)) || !(has(oldSelf.spec.attempt.policyGeneration) ? has(self.spec.attempt.policyGeneration) && self.spec.attempt.policyGeneration == oldSelf.spec.attempt.policyGeneration : !has(self.spec.attempt.policyGeneration)))
                        && (self.status.state == 'PENDING_APPROVAL' || !oldSelf.status.history.exists(e, e.source == 'Approver'))
                        && (size(self.status.history) > size(oldSelf.status.history) || self.spec.attempt.number > 5))
                  : (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))
                      ? (oldSelf.status.state == 'PENDING_APPROVAL')
                        && (!has(self.spec.approvals) || self.spec.approvals.all(user, approval, approval.attempt == self.spec.attempt.number))
                        && (!has(oldSelf.spec.approvals) || oldSelf.spec.approvals.all(user, approval, approval.decision == 'Approve' || (has(self.spec.approvals) && user in self.spec.approvals && self.spec.approvals[user] == approval)))
                      : true))
              : true)
            && (size(self.status.history) > size(oldSelf.status.history)
              ? (self.status.state != oldSelf.status.state
                  ? (oldSelf.status.state + self.status.state + self.status.history[size(self.status.history) - 1].source in ['EXECUTINGCOMMITTEDExecutor', 'EXECUTINGCOMMITTEDVerifier', 'EXECUTINGCOMMITTEDResolution', 'EXECUTINGFAILEDExecutor', 'EXECUTINGFAILEDVerifier', 'EXECUTINGFAILEDResolution', 'EXECUTINGAMBIGUOUSExecutor', 'EXECUTINGAMBIGUOUSCaller', 'AMBIGUOUSCOMMITTEDVerifier', 'AMBIGUOUSCOMMITTEDResolution', 'AMBIGUOUSFAILEDVerifier', 'AMBIGUOUSFAILEDResolution', 'FAILEDEXECUTINGCaller', 'FAILEDAMBIGUOUSCaller', 'FAILEDAMBIGUOUSExecutor', 'FAILEDAMBIGUOUSVerifier', 'FAILEDAMBIGUOUSResolution', 'FAILEDAMBIGUOUSRestore', 'FAILEDPENDING_APPROVALCaller', 'PENDING_APPROVALEXECUTINGCaller', 'PENDING_APPROVALPENDING_APPROVALCaller', 'PENDING_APPROVALFAILEDApprover', 'PENDING_APPROVALAMBIGUOUSCaller', 'PENDING_APPROVALAMBIGUOUSExecutor', 'PENDING_APPROVALAMBIGUOUSVerifier', 'PENDING_APPROVALAMBIGUOUSResolution', 'PENDING_APPROVALAMBIGUOUSRestore'])
                  : (self.status.history[size(self.status.history) - 1].source != 'Executor' || !oldSelf.status.history.exists(e, e.source == 'Executor' && e.attempt == self.status.history[size(self.status.history) - 1].attempt)))
                && (self.status.history[size(self.status.history) - 1].state == self.status.state)
                && (self.status.history[size(self.status.history) - 1].attempt == self.spec.attempt.number || (self.status.history[size(self.status.history) - 1].attempt < self.spec.attempt.number && (!(self.status.state != oldSelf.status.state) || ((oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) && self.status.state == 'AMBIGUOUS'))))
                && (self.status.history[size(self.status.history) - 1].source != 'Executor'
                  ? (self.status.history[size(self.status.history) - 1].source != 'Caller' || self.status.state != oldSelf.status.state || (self.spec.attempt != oldSelf.spec.attempt && self.status.history[size(self.status.history) - 1].attempt == self.spec.attempt.number))
                    && (self.status.history[size(self.status.history) - 1].source != 'Approver' || (self.status.state != oldSelf.status.state && has(self.spec.approvals) && self.status.history[size(self.status.history) - 1].by in self.spec.approvals && self.spec.approvals[self.status.history[size(self.status.history) - 1].by].decision == 'Deny' && has(self.status.history[size(self.status.history) - 1].argumentsDigest) && self.status.history[size(self.status.history) - 1].argumentsDigest == self.spec.attempt.argumentsDigest))
                    && (self.status.history[size(self.status.history) - 1].source != 'Restore' || ((has(self.status.attention) && self.status.attention == 'Conflict') && self.status.state != 'FAILED'))
                    && (self.status.history[size(self.status.history) - 1].source != 'Resolution' || (has(oldSelf.spec.resolution) && !has(self.spec.resolution) && self.status.history[size(self.status.history) - 1].by == oldSelf.spec.resolution.by && self.status.history[size(self.status.history) - 1].attempt == oldSelf.spec.resolution.attempt && has(self.status.history[size(self.status.history) - 1].message) && self.status.history[size(self.status.history) - 1].message == oldSelf.spec.resolution.reason && (!(self.status.state != oldSelf.status.state) || (oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) || self.status.state == oldSelf.spec.resolution.outcome)))
                    && (self.status.history[size(self.status.history) - 1].source != 'Verifier' || (has(self.status.history[size(self.status.history) - 1].evidence) && (!(self.status.state != oldSelf.status.state) || (oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) || (self.status.state == 'COMMITTED' ? self.status.history[size(self.status.history) - 1].evidence.observed == 'present' : self.status.history[size(self.status.history) - 1].evidence.observed == 'absent' && self.status.history[size(self.status.history) - 1].evidence.verdict == 'refuted'))))
                    && (self.status.history[size(self.status.history) - 1].source != 'Verifier' || !(self.status.state != oldSelf.status.state) || self.status.state != 'FAILED' || oldSelf.status.history.exists(e, e.source == 'Executor' && e.attempt == self.spec.attempt.number) || (has(self.status.history[size(self.status.history) - 1].evidence) && (self.status.history[size(self.status.history) - 1].evidence.?transactionAborted.orValue(false) || (has(oldSelf.status.workerGone) && oldSelf.status.workerGone.attemptId == self.spec.attempt.id && has(self.status.history[size(self.status.history) - 1].evidence.workerGoneAt) && self.status.history[size(self.status.history) - 1].evidence.workerGoneAt == oldSelf.status.workerGone.at && self.status.history[size(self.status.history) - 1].evidence.readAt >= oldSelf.status.workerGone.at))))
                  : true)
              : (!(self.status.state != oldSelf.status.state) || (self.spec.attempt.number > 5 && oldSelf.status.state + self.status.state in ['FAILEDEXECUTING', 'EXECUTINGFAILED', 'FAILEDPENDING_APPROVAL', 'PENDING_APPROVALEXECUTING'])))
            && (self.status.state == 'EXECUTING'
              ? (has(self.status.leaseExpiresAt))
                && (oldSelf.status.state == 'EXECUTING' || self.spec.attempt != oldSelf.spec.attempt)
              : true)
            && (oldSelf.status.state != 'EXECUTING' && self.status.state != 'EXECUTING'
              ? ((has(oldSelf.status.leaseExpiresAt) ? has(self.status.leaseExpiresAt) && self.status.leaseExpiresAt == oldSelf.status.leaseExpiresAt : !has(self.status.leaseExpiresAt)) && (has(oldSelf.status.facts) ? has(self.status.facts) && self.status.facts == oldSelf.status.facts : !has(self.status.facts)))
                && (oldSelf.status.state != 'COMMITTED' || (has(oldSelf.status.result) ? has(self.status.result) && self.status.result == oldSelf.status.result : !has(self.status.result)) || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution' && has(oldSelf.spec.resolution) && has(oldSelf.spec.resolution.result) && has(self.status.result) && self.status.result == oldSelf.spec.resolution.result && has(self.status.history[size(self.status.history) - 1].result) && self.status.history[size(self.status.history) - 1].result == oldSelf.spec.resolution.result))
                && (!(oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) || self.status.state != 'AMBIGUOUS' || (has(self.status.attention) && self.status.attention == 'Conflict'))
                && (self.status.state == 'PENDING_APPROVAL'
                  ? (oldSelf.status.state == 'PENDING_APPROVAL' || self.spec.attempt != oldSelf.spec.attempt)
                    && (has(self.status.attention))
                    && (!(size(self.status.history) > size(oldSelf.status.history)) || (self.spec.attempt != oldSelf.spec.attempt ? self.status.history[size(self.status.history) - 1].source == 'Caller' : self.status.history[size(self.status.history) - 1].source != 'Executor' || self.status.history[size(self.status.history) - 1].attempt != self.spec.attempt.number))
                  : true)
              : true)
            && (self.status.state == 'COMMITTED' || !has(self.status.result))
            && (has(oldSelf.status.attention) || has(self.status.attention) || has(self.status.conditions)
              ? ((has(self.status.attention) && self.status.attention == 'Conflict')
                  ? (!(self.status.state != oldSelf.status.state) || self.status.state == 'AMBIGUOUS' || (self.status.state == 'COMMITTED' && self.status.history[size(self.status.history) - 1].source == 'Executor'))
                  : (!(has(oldSelf.status.attention) && oldSelf.status.attention == 'Conflict') || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution' && has(oldSelf.spec.resolution) && oldSelf.spec.resolution.outcome == self.status.state && oldSelf.spec.resolution.attempt == self.spec.attempt.number && self.status.state != 'AMBIGUOUS' && has(oldSelf.spec.resolution.seen) && oldSelf.spec.resolution.seen == size(oldSelf.status.history))))
                && ((has(self.status.attention) && self.status.attention == 'Conflict') == (has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'Conflict' && c.status == 'True')))
                && ((self.status.state == 'PENDING_APPROVAL') == (has(self.status.attention) && self.status.attention == 'AwaitingApproval'))
                && ((has(oldSelf.status.attention) ? has(self.status.attention) && self.status.attention == oldSelf.status.attention : !has(self.status.attention)) || ((has(self.status.attention) && self.status.attention == 'Conflict') ? size(self.status.history) > size(oldSelf.status.history) : oldSelf.status.state == 'EXECUTING' || self.spec.attempt != oldSelf.spec.attempt || (size(self.status.history) > size(oldSelf.status.history) && (self.status.state != oldSelf.status.state || self.status.history[size(self.status.history) - 1].source == 'Resolution'))))
              : true)
            && (has(oldSelf.status.observed) || has(self.status.observed)
              ? (has(self.status.observed) && (self.status.observed.?attemptId.orValue('') in [oldSelf.status.?observed.?attemptId.orValue(''), self.spec.attempt.id]))
                && (has(self.status.observed) && self.status.observed.?attemptId.orValue('') == self.spec.attempt.id
                  ? (!(self.status.state != oldSelf.status.state) || self.status.state != 'FAILED' || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution'))
                    && (!(self.status.state in ['FAILED', 'PENDING_APPROVAL']) || self.status.state != oldSelf.status.state || (has(oldSelf.status.observed) ? has(self.status.observed) && self.status.observed == oldSelf.status.observed : !has(self.status.observed)))
                  : true)
              : true)
            && (self.status.state != 'FAILED' || !(self.status.state != oldSelf.status.state) || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution') || !oldSelf.status.history.exists(e, e.attempt == self.spec.attempt.number && has(e.evidence) && e.evidence.observed == 'present')))
          message: this change to an Effect is not allowed
          messageExpression: |-
            has(self.spec.mirror) || has(oldSelf.spec.mirror) || has(self.status.mirror)
            ? (!(has(self.spec.mirror) && has(oldSelf.spec.mirror) && has(self.status.mirror) && self.spec.mirror == oldSelf.spec.mirror && self.spec.key == oldSelf.spec.key && self.spec.action == oldSelf.spec.action)
              ? "spec.mirror is immutable, and so are a mirror's action and key" :
            ((has(oldSelf.status.mirror) ? has(self.status.mirror) && self.status.mirror == oldSelf.status.mirror : !has(self.status.mirror))) && !(self.spec.attempt == oldSelf.spec.attempt && self.status == oldSelf.status)
              ? 'this is a mirror of a row in PostgreSQL, and only the operator writes what it shows. A worker needs KUBEFFECT_DATABASE_URL' :
            ((has(oldSelf.status.mirror) ? has(self.status.mirror) && self.status.mirror == oldSelf.status.mirror : !has(self.status.mirror))) && (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))) && !(oldSelf.status.state == 'PENDING_APPROVAL')
              ? 'spec.approvals changes only while the state is PENDING_APPROVAL' :
            ((has(oldSelf.status.mirror) ? has(self.status.mirror) && self.status.mirror == oldSelf.status.mirror : !has(self.status.mirror))) && (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))) && !(!has(self.spec.approvals) || self.spec.approvals.all(user, approval, approval.attempt == self.spec.attempt.number))
              ? 'an approval must name the latest attempt. The request may have changed: read it again' :
            ((has(oldSelf.status.mirror) ? has(self.status.mirror) && self.status.mirror == oldSelf.status.mirror : !has(self.status.mirror))) && (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))) && !(!has(oldSelf.spec.approvals) || oldSelf.spec.approvals.all(user, approval, approval.decision == 'Approve' || (has(self.spec.approvals) && user in self.spec.approvals && self.spec.approvals[user] == approval)))
              ? 'a denial is final' :
            'refused')
            : (!(size(self.status.history) - size(oldSelf.status.history) in [0, 1] && oldSelf.status.history.all(i, e, self.status.history[i] == e))
              ? 'status.history is append-only, one entry at a time' :
            (self.spec != oldSelf.spec) && !(self.spec.action == oldSelf.spec.action)
              ? 'spec.action is immutable' :
            (self.spec != oldSelf.spec) && !(self.spec.key == oldSelf.spec.key)
              ? 'spec.key is immutable' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !((oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) && self.status.state in ['EXECUTING', 'PENDING_APPROVAL'])
              ? 'spec.attempt is replaced only by a claim on a FAILED Effect, or on a request' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(self.spec.attempt.id != oldSelf.spec.attempt.id)
              ? 'a claim needs the next spec.attempt.number and a new spec.attempt.id' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(!has(oldSelf.spec.resolution) || oldSelf.spec.resolution.outcome != 'COMMITTED')
              ? 'spec.resolution says that the call took effect, so it may not be claimed' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(self.spec.attempt.?wouldRefuse.orValue('') == 'PermanentlyRefused' || !oldSelf.status.history.exists(e, has(e.permanent) && e.permanent && has(e.argumentsDigest) && (has(e.fullArguments) && has(self.spec.attempt.fullArguments) ? e.fullArguments.digest == self.spec.attempt.fullArguments.digest : e.argumentsDigest == self.spec.attempt.argumentsDigest)))
              ? 'these arguments were refused permanently, so they may not be claimed again' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(!has(self.spec.approvals))
              ? 'a claim must remove spec.approvals: they are used once' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(!(oldSelf.status.state == 'PENDING_APPROVAL') || !has(oldSelf.spec.approvals) || oldSelf.spec.approvals.all(user, approval, approval.decision == 'Approve'))
              ? 'the request was denied, so it can only become FAILED' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && (oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number) && !(self.status.state == 'EXECUTING' && self.spec.attempt.argumentsDigest == oldSelf.spec.attempt.argumentsDigest && (has(oldSelf.spec.attempt.arguments) ? has(self.spec.attempt.arguments) && self.spec.attempt.arguments == oldSelf.spec.attempt.arguments : !has(self.spec.attempt.arguments)) && self.spec.attempt.idempotencyKey == oldSelf.spec.attempt.idempotencyKey && has(self.spec.attempt.approvalsRequired) && self.spec.attempt.approvalsRequired == oldSelf.spec.attempt.approvalsRequired)
              ? 'a request starts only as it was approved: other arguments need the next attempt' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && (oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number) && !(size(self.status.history) > size(oldSelf.status.history) && has(self.status.history[size(self.status.history) - 1].approved) && has(oldSelf.spec.approvals) && self.status.history[size(self.status.history) - 1].approved.requestedBy == oldSelf.spec.attempt.by && size(self.status.history[size(self.status.history) - 1].approved.approvals) >= oldSelf.spec.attempt.approvalsRequired && self.status.history[size(self.status.history) - 1].approved.approvals.all(user, approval, user != self.spec.attempt.by && user in oldSelf.spec.approvals && oldSelf.spec.approvals[user].at == approval.at && oldSelf.spec.approvals[user].attempt == approval.attempt && approval.decision == 'Approve' && (has(oldSelf.spec.approvals[user].reason) ? has(approval.reason) && approval.reason == oldSelf.spec.approvals[user].reason : !has(approval.reason))))
              ? "a request starts only with spec.attempt.approvalsRequired approvals, none of them the caller's own, copied into the new history entry" :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number) && !(self.spec.attempt.number == oldSelf.spec.attempt.number + 1)
              ? 'a claim needs the next spec.attempt.number and a new spec.attempt.id' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number) && !((self.status.state == 'PENDING_APPROVAL') == has(self.spec.attempt.approvalsRequired))
              ? 'a request, and only a request, is made with spec.attempt.approvalsRequired' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number) && !(!(oldSelf.status.state == 'PENDING_APPROVAL') || self.spec.attempt.argumentsDigest != oldSelf.spec.attempt.argumentsDigest || !(has(oldSelf.spec.attempt.fullArguments) ? has(self.spec.attempt.fullArguments) && self.spec.attempt.fullArguments == oldSelf.spec.attempt.fullArguments : !has(self.spec.attempt.fullArguments)) || !(has(oldSelf.spec.attempt.arguments) ? has(self.spec.attempt.arguments) && self.spec.attempt.arguments == oldSelf.spec.attempt.arguments : !has(self.spec.attempt.arguments)) || !(has(oldSelf.spec.attempt.policy) ? has(self.spec.attempt.policy) && self.spec.attempt.policy == oldSelf.spec.attempt.policy : !has(self.spec.attempt.policy)) || !(has(oldSelf.spec.attempt.policyGeneration) ? has(self.spec.attempt.policyGeneration) && self.spec.attempt.policyGeneration == oldSelf.spec.attempt.policyGeneration : !has(self.spec.attempt.policyGeneration)))
              ? 'a request is replaced only by other arguments, or under a changed policy' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number) && !(self.status.state == 'PENDING_APPROVAL' || !oldSelf.status.history.exists(e, e.source == 'Approver'))
              ? 'a person has denied a call under this key, so every later attempt needs approval' :
            (self.spec != oldSelf.spec) && (self.spec.attempt != oldSelf.spec.attempt) && !(oldSelf.status.state == 'PENDING_APPROVAL' && self.spec.attempt.number == oldSelf.spec.attempt.number) && !(size(self.status.history) > size(oldSelf.status.history) || self.spec.attempt.number > 5)
              ? 'status.state may not be changed this way. To settle a doubt, set spec.resolution: see kubectl explain effect.spec.resolution' :
            (self.spec != oldSelf.spec) && !(self.spec.attempt != oldSelf.spec.attempt) && (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))) && !(oldSelf.status.state == 'PENDING_APPROVAL')
              ? 'spec.approvals changes only while the state is PENDING_APPROVAL' :
            (self.spec != oldSelf.spec) && !(self.spec.attempt != oldSelf.spec.attempt) && (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))) && !(!has(self.spec.approvals) || self.spec.approvals.all(user, approval, approval.attempt == self.spec.attempt.number))
              ? 'an approval must name the latest attempt. The request may have changed: read it again' :
            (self.spec != oldSelf.spec) && !(self.spec.attempt != oldSelf.spec.attempt) && (!(has(oldSelf.spec.approvals) ? has(self.spec.approvals) && self.spec.approvals == oldSelf.spec.approvals : !has(self.spec.approvals))) && !(!has(oldSelf.spec.approvals) || oldSelf.spec.approvals.all(user, approval, approval.decision == 'Approve' || (has(self.spec.approvals) && user in self.spec.approvals && self.spec.approvals[user] == approval)))
              ? 'a denial is final' :
            (size(self.status.history) > size(oldSelf.status.history)) && (self.status.state != oldSelf.status.state) && !(oldSelf.status.state + self.status.state + self.status.history[size(self.status.history) - 1].source in ['EXECUTINGCOMMITTEDExecutor', 'EXECUTINGCOMMITTEDVerifier', 'EXECUTINGCOMMITTEDResolution', 'EXECUTINGFAILEDExecutor', 'EXECUTINGFAILEDVerifier', 'EXECUTINGFAILEDResolution', 'EXECUTINGAMBIGUOUSExecutor', 'EXECUTINGAMBIGUOUSCaller', 'AMBIGUOUSCOMMITTEDVerifier', 'AMBIGUOUSCOMMITTEDResolution', 'AMBIGUOUSFAILEDVerifier', 'AMBIGUOUSFAILEDResolution', 'FAILEDEXECUTINGCaller', 'FAILEDAMBIGUOUSCaller', 'FAILEDAMBIGUOUSExecutor', 'FAILEDAMBIGUOUSVerifier', 'FAILEDAMBIGUOUSResolution', 'FAILEDAMBIGUOUSRestore', 'FAILEDPENDING_APPROVALCaller', 'PENDING_APPROVALEXECUTINGCaller', 'PENDING_APPROVALPENDING_APPROVALCaller', 'PENDING_APPROVALFAILEDApprover', 'PENDING_APPROVALAMBIGUOUSCaller', 'PENDING_APPROVALAMBIGUOUSExecutor', 'PENDING_APPROVALAMBIGUOUSVerifier', 'PENDING_APPROVALAMBIGUOUSResolution', 'PENDING_APPROVALAMBIGUOUSRestore'])
              ? 'status.state may not be changed this way. To settle a doubt, set spec.resolution: see kubectl explain effect.spec.resolution' :
            (size(self.status.history) > size(oldSelf.status.history)) && !(self.status.state != oldSelf.status.state) && !(self.status.history[size(self.status.history) - 1].source != 'Executor' || !oldSelf.status.history.exists(e, e.source == 'Executor' && e.attempt == self.status.history[size(self.status.history) - 1].attempt))
              ? 'an attempt reports once' :
            (size(self.status.history) > size(oldSelf.status.history)) && !(self.status.history[size(self.status.history) - 1].state == self.status.state)
              ? 'the new history entry must name the new state' :
            (size(self.status.history) > size(oldSelf.status.history)) && !(self.status.history[size(self.status.history) - 1].attempt == self.spec.attempt.number || (self.status.history[size(self.status.history) - 1].attempt < self.spec.attempt.number && (!(self.status.state != oldSelf.status.state) || ((oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) && self.status.state == 'AMBIGUOUS'))))
              ? 'an entry about another attempt settles nothing' :
            (size(self.status.history) > size(oldSelf.status.history)) && (self.status.history[size(self.status.history) - 1].source != 'Executor') && !(self.status.history[size(self.status.history) - 1].source != 'Caller' || self.status.state != oldSelf.status.state || (self.spec.attempt != oldSelf.spec.attempt && self.status.history[size(self.status.history) - 1].attempt == self.spec.attempt.number))
              ? "a Caller's entry must change status.state, or make a new request" :
            (size(self.status.history) > size(oldSelf.status.history)) && (self.status.history[size(self.status.history) - 1].source != 'Executor') && !(self.status.history[size(self.status.history) - 1].source != 'Approver' || (self.status.state != oldSelf.status.state && has(self.spec.approvals) && self.status.history[size(self.status.history) - 1].by in self.spec.approvals && self.spec.approvals[self.status.history[size(self.status.history) - 1].by].decision == 'Deny' && has(self.status.history[size(self.status.history) - 1].argumentsDigest) && self.status.history[size(self.status.history) - 1].argumentsDigest == self.spec.attempt.argumentsDigest))
              ? "an Approver entry must repeat a denial in spec.approvals, and the request's digest" :
            (size(self.status.history) > size(oldSelf.status.history)) && (self.status.history[size(self.status.history) - 1].source != 'Executor') && !(self.status.history[size(self.status.history) - 1].source != 'Restore' || ((has(self.status.attention) && self.status.attention == 'Conflict') && self.status.state != 'FAILED'))
              ? 'a Restore entry must raise a Conflict, and make a FAILED Effect AMBIGUOUS' :
            (size(self.status.history) > size(oldSelf.status.history)) && (self.status.history[size(self.status.history) - 1].source != 'Executor') && !(self.status.history[size(self.status.history) - 1].source != 'Resolution' || (has(oldSelf.spec.resolution) && !has(self.spec.resolution) && self.status.history[size(self.status.history) - 1].by == oldSelf.spec.resolution.by && self.status.history[size(self.status.history) - 1].attempt == oldSelf.spec.resolution.attempt && has(self.status.history[size(self.status.history) - 1].message) && self.status.history[size(self.status.history) - 1].message == oldSelf.spec.resolution.reason && (!(self.status.state != oldSelf.status.state) || (oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) || self.status.state == oldSelf.spec.resolution.outcome)))
              ? 'a Resolution entry must say what spec.resolution said, and remove it' :
            (size(self.status.history) > size(oldSelf.status.history)) && (self.status.history[size(self.status.history) - 1].source != 'Executor') && !(self.status.history[size(self.status.history) - 1].source != 'Verifier' || (has(self.status.history[size(self.status.history) - 1].evidence) && (!(self.status.state != oldSelf.status.state) || (oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) || (self.status.state == 'COMMITTED' ? self.status.history[size(self.status.history) - 1].evidence.observed == 'present' : self.status.history[size(self.status.history) - 1].evidence.observed == 'absent' && self.status.history[size(self.status.history) - 1].evidence.verdict == 'refuted'))))
              ? 'a Verifier entry needs evidence: present for COMMITTED, finally absent for FAILED' :
            (size(self.status.history) > size(oldSelf.status.history)) && (self.status.history[size(self.status.history) - 1].source != 'Executor') && !(self.status.history[size(self.status.history) - 1].source != 'Verifier' || !(self.status.state != oldSelf.status.state) || self.status.state != 'FAILED' || oldSelf.status.history.exists(e, e.source == 'Executor' && e.attempt == self.spec.attempt.number) || (has(self.status.history[size(self.status.history) - 1].evidence) && (self.status.history[size(self.status.history) - 1].evidence.?transactionAborted.orValue(false) || (has(oldSelf.status.workerGone) && oldSelf.status.workerGone.attemptId == self.spec.attempt.id && has(self.status.history[size(self.status.history) - 1].evidence.workerGoneAt) && self.status.history[size(self.status.history) - 1].evidence.workerGoneAt == oldSelf.status.workerGone.at && self.status.history[size(self.status.history) - 1].evidence.readAt >= oldSelf.status.workerGone.at))))
              ? 'the attempt never reported, so an absence is final only once its worker is gone: evidence.workerGoneAt must repeat status.workerGone.at' :
            !(size(self.status.history) > size(oldSelf.status.history)) && !(!(self.status.state != oldSelf.status.state) || (self.spec.attempt.number > 5 && oldSelf.status.state + self.status.state in ['FAILEDEXECUTING', 'EXECUTINGFAILED', 'FAILEDPENDING_APPROVAL', 'PENDING_APPROVALEXECUTING']))
              ? 'status.state may not be changed this way. To settle a doubt, set spec.resolution: see kubectl explain effect.spec.resolution' :
            (self.status.state == 'EXECUTING') && !(has(self.status.leaseExpiresAt))
              ? 'EXECUTING needs status.leaseExpiresAt' :
            (self.status.state == 'EXECUTING') && !(oldSelf.status.state == 'EXECUTING' || self.spec.attempt != oldSelf.spec.attempt)
              ? 'a claim needs the next spec.attempt.number and a new spec.attempt.id' :
            (oldSelf.status.state != 'EXECUTING' && self.status.state != 'EXECUTING') && !((has(oldSelf.status.leaseExpiresAt) ? has(self.status.leaseExpiresAt) && self.status.leaseExpiresAt == oldSelf.status.leaseExpiresAt : !has(self.status.leaseExpiresAt)) && (has(oldSelf.status.facts) ? has(self.status.facts) && self.status.facts == oldSelf.status.facts : !has(self.status.facts)))
              ? 'status.leaseExpiresAt and status.facts change only while EXECUTING' :
            (oldSelf.status.state != 'EXECUTING' && self.status.state != 'EXECUTING') && !(oldSelf.status.state != 'COMMITTED' || (has(oldSelf.status.result) ? has(self.status.result) && self.status.result == oldSelf.status.result : !has(self.status.result)) || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution' && has(oldSelf.spec.resolution) && has(oldSelf.spec.resolution.result) && has(self.status.result) && self.status.result == oldSelf.spec.resolution.result && has(self.status.history[size(self.status.history) - 1].result) && self.status.history[size(self.status.history) - 1].result == oldSelf.spec.resolution.result))
              ? 'a committed result changes only by a resolution, and its history entry repeats it' :
            (oldSelf.status.state != 'EXECUTING' && self.status.state != 'EXECUTING') && !(!(oldSelf.status.state in ['FAILED', 'PENDING_APPROVAL']) || self.status.state != 'AMBIGUOUS' || (has(self.status.attention) && self.status.attention == 'Conflict'))
              ? 'only a Conflict makes a FAILED Effect AMBIGUOUS, or a request' :
            (oldSelf.status.state != 'EXECUTING' && self.status.state != 'EXECUTING') && (self.status.state == 'PENDING_APPROVAL') && !(oldSelf.status.state == 'PENDING_APPROVAL' || self.spec.attempt != oldSelf.spec.attempt)
              ? 'a claim needs the next spec.attempt.number and a new spec.attempt.id' :
            (oldSelf.status.state != 'EXECUTING' && self.status.state != 'EXECUTING') && (self.status.state == 'PENDING_APPROVAL') && !(has(self.status.attention))
              ? 'status.attention is AwaitingApproval exactly while the state is PENDING_APPROVAL' :
            (oldSelf.status.state != 'EXECUTING' && self.status.state != 'EXECUTING') && (self.status.state == 'PENDING_APPROVAL') && !(!(size(self.status.history) > size(oldSelf.status.history)) || (self.spec.attempt != oldSelf.spec.attempt ? self.status.history[size(self.status.history) - 1].source == 'Caller' : self.status.history[size(self.status.history) - 1].source != 'Executor' || self.status.history[size(self.status.history) - 1].attempt != self.spec.attempt.number))
              ? 'a request has not run, so it has nothing to report' :
            !(self.status.state == 'COMMITTED' || !has(self.status.result))
              ? 'only COMMITTED has status.result' :
            (has(oldSelf.status.attention) || has(self.status.attention) || has(self.status.conditions)) && ((has(self.status.attention) && self.status.attention == 'Conflict')) && !(!(self.status.state != oldSelf.status.state) || self.status.state == 'AMBIGUOUS' || (self.status.state == 'COMMITTED' && self.status.history[size(self.status.history) - 1].source == 'Executor'))
              ? 'only a person settles an Effect in Conflict' :
            (has(oldSelf.status.attention) || has(self.status.attention) || has(self.status.conditions)) && !((has(self.status.attention) && self.status.attention == 'Conflict')) && !(!(has(oldSelf.status.attention) && oldSelf.status.attention == 'Conflict') || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution' && has(oldSelf.spec.resolution) && oldSelf.spec.resolution.outcome == self.status.state && oldSelf.spec.resolution.attempt == self.spec.attempt.number && self.status.state != 'AMBIGUOUS' && has(oldSelf.spec.resolution.seen) && oldSelf.spec.resolution.seen == size(oldSelf.status.history)))
              ? 'a Conflict is cleared only by a resolution of the latest attempt that has seen the whole history' :
            (has(oldSelf.status.attention) || has(self.status.attention) || has(self.status.conditions)) && !((has(self.status.attention) && self.status.attention == 'Conflict') == (has(self.status.conditions) && self.status.conditions.exists(c, c.type == 'Conflict' && c.status == 'True')))
              ? 'the Conflict condition and status.attention must agree' :
            (has(oldSelf.status.attention) || has(self.status.attention) || has(self.status.conditions)) && !((self.status.state == 'PENDING_APPROVAL') == (has(self.status.attention) && self.status.attention == 'AwaitingApproval'))
              ? 'status.attention is AwaitingApproval exactly while the state is PENDING_APPROVAL' :
            (has(oldSelf.status.attention) || has(self.status.attention) || has(self.status.conditions)) && !((has(oldSelf.status.attention) ? has(self.status.attention) && self.status.attention == oldSelf.status.attention : !has(self.status.attention)) || ((has(self.status.attention) && self.status.attention == 'Conflict') ? size(self.status.history) > size(oldSelf.status.history) : oldSelf.status.state == 'EXECUTING' || self.spec.attempt != oldSelf.spec.attempt || (size(self.status.history) > size(oldSelf.status.history) && (self.status.state != oldSelf.status.state || self.status.history[size(self.status.history) - 1].source == 'Resolution'))))
              ? 'status.attention changes only with a history entry that explains it' :
            (has(oldSelf.status.observed) || has(self.status.observed)) && !(has(self.status.observed) && (self.status.observed.?attemptId.orValue('') in [oldSelf.status.?observed.?attemptId.orValue(''), self.spec.attempt.id]))
              ? 'status.observed is never removed, and its attemptId moves only to the latest attempt' :
            (has(oldSelf.status.observed) || has(self.status.observed)) && (has(self.status.observed) && self.status.observed.?attemptId.orValue('') == self.spec.attempt.id) && !(!(self.status.state != oldSelf.status.state) || self.status.state != 'FAILED' || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution'))
              ? 'under mode: Observe a call ran beside this attempt, so only a person makes it FAILED' :
            (has(oldSelf.status.observed) || has(self.status.observed)) && (has(self.status.observed) && self.status.observed.?attemptId.orValue('') == self.spec.attempt.id) && !(!(self.status.state in ['FAILED', 'PENDING_APPROVAL']) || self.status.state != oldSelf.status.state || (has(oldSelf.status.observed) ? has(self.status.observed) && self.status.observed == oldSelf.status.observed : !has(self.status.observed)))
              ? 'a call that runs with no claim must raise a Conflict on a key that has not acted' :
            !(self.status.state != 'FAILED' || !(self.status.state != oldSelf.status.state) || (size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history) - 1].source == 'Resolution') || !oldSelf.status.history.exists(e, e.attempt == self.spec.attempt.number && has(e.evidence) && e.evidence.observed == 'present'))
              ? "evidence has shown this attempt's record, so only a person makes it FAILED" :
            'refused')
