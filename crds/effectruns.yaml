# Written by `make generate`. Change sdk/kubeffect instead.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: effectruns.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  group: kubeffect.io
  scope: Namespaced
  conversion:
    strategy: None
  names:
    kind: EffectRun
    listKind: EffectRunList
    plural: effectruns
    singular: effectrun
    categories:
    - kubeffect
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Key
      type: string
      jsonPath: .spec.key
    - name: Profile
      type: string
      jsonPath: .spec.profile
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Outcome
      type: string
      jsonPath: .status.outcome.transactionOutcome
    - name: Reason
      type: string
      jsonPath: .status.outcome.reason
    - name: Attempt
      type: integer
      jsonPath: .spec.attempt.number
    - name: Agent
      type: string
      jsonPath: .status.outcome.agentOutcome
      priority: 1
    - name: Host
      type: string
      jsonPath: .spec.attempt.host
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    selectableFields:
    - jsonPath: .spec.key
    - jsonPath: .status.phase
    - jsonPath: .status.outcome.transactionOutcome
    schema:
      openAPIV3Schema:
        description: The effects of one business transaction, and what is known about all of it.
        required:
        - spec
        - status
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
            - key
            - profile
            - salt
            - attempt
            type: object
            description: What was asked.
            properties:
              key:
                description: The transaction's business identity, unique among the namespace's runs. Immutable.
                maxLength: 1024
                minLength: 1
                type: string
              profile:
                enum:
                - Demo
                - Standard
                - Regulated
                type: string
                description: 'How much evidence each step needs. Demo: none. Standard: PersistedState
                  or better. Regulated: IndependentSession or better.'
              salt:
                description: Random. It keys the journal's hashes, and is not in the journal. Immutable.
                maxLength: 128
                minLength: 32
                type: string
              attempt:
                required:
                - number
                - id
                - by
                - confirmWithin
                type: object
                description: The latest attempt. Only the next start replaces it.
                properties:
                  number:
                    description: Counts from 1.
                    minimum: 1
                    type: integer
                  id:
                    description: Random, and new at every start. Only those who name it may add steps.
                    maxLength: 128
                    minLength: 1
                    type: string
                  by:
                    description: The authenticated user who holds the run.
                    maxLength: 512
                    minLength: 1
                    type: string
                  host:
                    maxLength: 253
                    type: string
                    description: The host name that the holder reported. In a cluster that is its pod.
                  confirmWithin:
                    description: How long each step waits for its verifier.
                    maxLength: 21
                    minLength: 2
                    pattern: ^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$
                    type: string
          status:
            required:
            - phase
            - history
            type: object
            description: What is known.
            properties:
              phase:
                enum:
                - Running
                - Ended
                type: string
                description: Running until its holder ends it. A run whose holder died stays Running.
              leaseExpiresAt:
                format: date-time
                pattern: ^[^.]*(\.\d{1,6})?Z$
                type: string
                description: Until when the holder is trusted to be running, by the API server's clock.
              steps:
                default: []
                description: One for each key, noted before it is claimed. None is ever removed.
                maxItems: 100
                type: array
                items:
                  required:
                  - effect
                  - action
                  - argumentsDigest
                  - attempt
                  type: object
                  properties:
                    effect:
                      description: The name of the step's Effect, which may not exist.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    action:
                      description: The action that was called.
                      maxLength: 128
                      type: string
                    argumentsDigest:
                      description: A digest of the arguments that it was called with.
                      maxLength: 128
                      minLength: 1
                      type: string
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
                    attempt:
                      description: The latest attempt of the run that called it.
                      minimum: 1
                      type: integer
                    receipt:
                      maxLength: 128
                      minLength: 1
                      type: string
                      description: Random, and new each time that the step is about to send, or finds
                        that its key has or may have acted. Once it is set, a missing Effect is a lost
                        record.
                    refusal:
                      maxLength: 64
                      pattern: ^[a-z][a-z0-9_]{0,63}$
                      type: string
                      description: Why its latest call was not sent.
              stop:
                required:
                - kind
                - code
                type: object
                description: The first thing that stopped this attempt. Only an undo may follow it. A
                  step that comes after the attempt has ended still sets it.
                properties:
                  kind:
                    enum:
                    - Gate
                    - Check
                    - Cancel
                    - Error
                    type: string
                    description: 'Gate: a policy or the profile refused. Check: a verdict, the record
                      or the application''s Halt. Cancel: it was interrupted. Error: anything else.'
                  code:
                    description: Why, as a stable code.
                    maxLength: 64
                    pattern: ^[a-z][a-z0-9_]{0,63}$
                    type: string
                  effect:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                    description: The step at which it stopped.
              outcome:
                required:
                - transactionOutcome
                - executionOutcome
                - agentOutcome
                type: object
                description: The latest outcome. Absent while the lease is live.
                properties:
                  transactionOutcome:
                    enum:
                    - RECONCILIATION_REQUIRED
                    - ROLLED_BACK
                    - VERIFIED
                    - COMPLETED_UNVERIFIED
                    - REJECTED_POLICY
                    - CANCELED
                    - HALTED_BEFORE_EFFECT
                    - FAILED_PLATFORM
                    type: string
                    description: What is known about the whole transaction.
                  executionOutcome:
                    enum:
                    - VERIFIED
                    - ROLLED_BACK
                    - COMPLETED_UNVERIFIED
                    - HALTED
                    - FAILED
                    type: string
                    description: How the program ended, whatever landed.
                  agentOutcome:
                    description: What to tell an agent.
                    enum:
                    - done
                    - needs_review
                    - not_sure_if_saved
                    - did_not_run
                    type: string
                  reason:
                    maxLength: 64
                    pattern: ^[a-z][a-z0-9_]{0,63}$
                    type: string
                    description: Why it stopped, or else why it is not a success, as a stable code.
              history:
                description: Every start and every outcome, oldest first. Append-only.
                maxItems: 256
                minItems: 1
                type: array
                items:
                  required:
                  - at
                  - by
                  - attempt
                  - event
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
                    event:
                      enum:
                      - Started
                      - Ended
                      - LeaseLapsed
                      - Reassessed
                      type: string
                      description: What happened.
                    outcome:
                      required:
                      - transactionOutcome
                      - executionOutcome
                      - agentOutcome
                      type: object
                      description: What was known then.
                      properties:
                        transactionOutcome:
                          enum:
                          - RECONCILIATION_REQUIRED
                          - ROLLED_BACK
                          - VERIFIED
                          - COMPLETED_UNVERIFIED
                          - REJECTED_POLICY
                          - CANCELED
                          - HALTED_BEFORE_EFFECT
                          - FAILED_PLATFORM
                          type: string
                          description: What is known about the whole transaction.
                        executionOutcome:
                          enum:
                          - VERIFIED
                          - ROLLED_BACK
                          - COMPLETED_UNVERIFIED
                          - HALTED
                          - FAILED
                          type: string
                          description: How the program ended, whatever landed.
                        agentOutcome:
                          description: What to tell an agent.
                          enum:
                          - done
                          - needs_review
                          - not_sure_if_saved
                          - did_not_run
                          type: string
                        reason:
                          maxLength: 64
                          pattern: ^[a-z][a-z0-9_]{0,63}$
                          type: string
                          description: Why it stopped, or else why it is not a success, as a stable code.
              conditions:
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                description: LeaseExpired, while the holder is silent.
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
        x-kubernetes-validations:
        - rule: self.spec.key == oldSelf.spec.key && self.spec.salt == oldSelf.spec.salt
          message: spec.key and spec.salt cannot be changed
        - rule: size(self.status.history) >= size(oldSelf.status.history) && oldSelf.status.history.all(i,
            e, self.status.history[i] == e)
          message: status.history is append-only
        - rule: size(self.status.steps) >= size(oldSelf.status.steps) && oldSelf.status.steps.all(i, s,
            self.status.steps[i].effect == s.effect && (!has(s.receipt) || has(self.status.steps[i].receipt)))
          message: a step cannot be removed, moved or lose its receipt
        - rule: self.spec.attempt == oldSelf.spec.attempt || (self.spec.attempt.number == oldSelf.spec.attempt.number
            + 1 && self.spec.attempt.id != oldSelf.spec.attempt.id && self.status.phase == 'Running' &&
            size(self.status.history) > size(oldSelf.status.history) && self.status.history[size(self.status.history)
            - 1].event == 'Started')
          message: a start needs the next spec.attempt.number, a new id and a Started entry
        - rule: self.spec.attempt == oldSelf.spec.attempt || !has(oldSelf.status.outcome) || !(oldSelf.status.outcome.transactionOutcome
            in ['VERIFIED', 'COMPLETED_UNVERIFIED', 'ROLLED_BACK'])
          message: a finished run is not run again
        - rule: '!(self.spec.attempt == oldSelf.spec.attempt) || (self.spec.profile == oldSelf.spec.profile
            && (!has(oldSelf.status.stop) || has(self.status.stop) && self.status.stop == oldSelf.status.stop))'
          message: spec.profile and status.stop change only with the next attempt
        - rule: '!(self.spec.attempt == oldSelf.spec.attempt) || oldSelf.status.phase != ''Ended'' ||
            (self.status.phase == ''Ended'' && self.status.steps == oldSelf.status.steps)'
          message: an attempt that has ended keeps its phase and its steps
        - rule: '!has(self.status.stop) || !has(self.status.outcome) || self.status.outcome.transactionOutcome
            != ''VERIFIED'''
          message: a run that has stopped is not VERIFIED
        - rule: 'self.status.phase == ''Running'' ? has(self.status.leaseExpiresAt) : has(self.status.outcome)
            && !has(self.status.leaseExpiresAt)'
          message: a Running run has a lease, and an Ended one has an outcome and no lease
        - rule: '!has(self.status.outcome) || size(self.status.history) == 256 || (has(self.status.history[size(self.status.history)
            - 1].outcome) && dyn(self.status.history[size(self.status.history) - 1].outcome) == self.status.outcome)'
          message: status.outcome must be that of the last history entry
