# Written by `make generate`. Change sdk/kubeffect instead.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: effectruns.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kubeffect.io
      apiVersions:
      - '*'
      resources:
      - effectruns
      operations:
      - CREATE
      - UPDATE
      - DELETE
      scope: '*'
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
  variables:
  - name: execute
    expression: authorizer.group('kubeffect.io').resource('effectruns').namespace(request.namespace).name(object.metadata.name).check('execute').allowed()
  - name: settle
    expression: authorizer.group('kubeffect.io').resource('effectruns').namespace(request.namespace).name(object.metadata.name).check('settle').allowed()
  - name: restore
    expression: authorizer.group('kubeffect.io').resource('effectruns').namespace(request.namespace).name(object.metadata.name).check('restore').allowed()
  - name: update
    expression: request.operation == 'UPDATE'
  - name: restores
    expression: request.operation == 'CREATE' && variables.restore
  - name: starts
    expression: |-
      variables.update ? object.spec.attempt != oldObject.spec.attempt
      : request.operation == 'CREATE' && !variables.restores
  - name: changed
    expression: |-
      !variables.update ? [] :
      (dyn(object.status).map(field, field) + dyn(oldObject.status).map(field, field)).filter(field,
      dyn(object.status)[?field] != dyn(oldObject.status)[?field])
  - name: holds
    expression: |-
      variables.starts
      || variables.changed.exists(field, !(field in ['outcome', 'history', 'conditions']))
  validations:
  - expression: '!(request.operation == ''DELETE'' && !has(namespaceObject.metadata.deletionTimestamp)
      && !oldObject.metadata.?annotations[?''kubeffect.io/abandoned''].hasValue() && (oldObject.status.phase
      == ''Running'' || oldObject.status.outcome.transactionOutcome == ''RECONCILIATION_REQUIRED''))'
    message: 'deleting an unsettled EffectRun would hide what it left half done: resume it, or first annotate
      it with kubeffect.io/abandoned=REASON'
    reason: Forbidden
  - expression: '!(request.operation != ''DELETE'' && has(object.metadata.ownerReferences))'
    message: 'an EffectRun may have no metadata.ownerReferences: it must outlive whatever made it'
    reason: Forbidden
  - expression: '!(request.operation == ''CREATE'' && !(object.spec.attempt.number == 1 && object.status.phase
      == ''Running'' && size(object.status.history) == 1 && !has(object.status.history[0].outcome))) ||
      variables.restore'
    message: creating an EffectRun that is not a first start needs the verb 'restore' on effectruns, which
      the ClusterRole kubeffect-restorer has
    reason: Forbidden
  - expression: '!(variables.holds) || variables.execute'
    message: holding a run needs the verb 'execute' on effectruns, which the ClusterRole kubeffect-executor
      has
    reason: Forbidden
  - expression: '!(variables.starts) || object.spec.attempt.by == request.userInfo.username'
    messageExpression: '''spec.attempt.by must be your own user name: '' + request.userInfo.username'
    reason: Forbidden
  - expression: '!(variables.holds && object.spec.attempt.by != request.userInfo.username)'
    message: only a run's holder may renew it, add steps to it, stop it or end it
    reason: Forbidden
  - expression: '!(size(variables.changed) > 0 && !variables.execute) || variables.settle'
    message: recording a run's outcome needs the verb 'settle' on effectruns, which the ClusterRole kubeffect-settler
      has
    reason: Forbidden
  - expression: '!((variables.starts || ''history'' in variables.changed) && object.status.history.exists(i,
      e, i >= (variables.update ? size(oldObject.status.history) : 0) && e.by != request.userInfo.username))'
    message: by in a new history entry must be your own user name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: effectruns.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  policyName: effectruns.kubeffect.io
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: postgres.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kubeffect.io
      apiVersions:
      - '*'
      resources:
      - effects
      operations:
      - CREATE
      - UPDATE
      scope: '*'
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
  validations:
  - expression: |-
      !(!has(object.spec.mirror) && (request.operation == 'CREATE' ? !(request.options.?fieldManager.orValue('') == 'kubeffect-store' && has(namespaceObject.metadata.annotations)
      && 'kubeffect.io/moving' in namespaceObject.metadata.annotations
      && authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).check('move').allowed()) : object.spec.attempt != oldObject.spec.attempt))
    message: PostgreSQL keeps the records of this namespace, so the cluster takes no claim and no new
      Effect. Set KUBEFFECT_DATABASE_URL, with a release that reads it
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: postgres.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  policyName: postgres.kubeffect.io
  validationActions:
  - Deny
  matchResources:
    namespaceSelector:
      matchLabels:
        kubeffect.io/store: postgres
    matchPolicy: Equivalent
    objectSelector: {}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: store-label.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ''
      apiVersions:
      - '*'
      resources:
      - namespaces
      - namespaces/status
      - namespaces/finalize
      operations:
      - UPDATE
      scope: '*'
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector:
      matchLabels:
        kubeffect.io/store: postgres
  validations:
  - expression: '!(oldObject.metadata.?labels[?''kubeffect.io/store''].orValue('''') == ''postgres'' &&
      (object.metadata.?labels[?''kubeffect.io/store''].orValue('''') != ''postgres'' || (oldObject.metadata.?annotations[?''kubeffect.io/ledger''].hasValue()
      && object.metadata.?annotations[?''kubeffect.io/ledger''] != oldObject.metadata.?annotations[?''kubeffect.io/ledger'']))
      && !(request.options.?fieldManager.orValue('''') == ''kubeffect-store'' && authorizer.group(''kubeffect.io'').resource(''effects'').namespace(request.name).check(''move'').allowed()))'
    message: the label kubeffect.io/store and the annotation kubeffect.io/ledger keep calls from running
      a second time in the cluster. To bring the records back, run `kubeffect store disable`
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: store-label.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  policyName: store-label.kubeffect.io
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: mirrors.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kubeffect.io
      apiVersions:
      - '*'
      resources:
      - effects
      operations:
      - CREATE
      - UPDATE
      - DELETE
      scope: '*'
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
  matchConditions:
  - name: shows-a-row
    expression: |-
      request.operation == 'DELETE' ? has(oldObject.spec.mirror)
      : request.operation == 'CREATE' ? has(object.spec.mirror) || has(object.status.mirror)
      : object.status.?mirror != oldObject.status.?mirror
  variables:
  - name: mirror
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('mirror').allowed()
  validations:
  - expression: '!(request.operation != ''DELETE'') || variables.mirror'
    message: writing what a mirror shows needs the verb 'mirror' on effects, which the ClusterRole kubeffect-operator
      has
    reason: Forbidden
  - expression: '!(request.options.?fieldManager.orValue('''').startsWith(''kubectl''))'
    message: only the operator writes what a mirror shows. Its row in PostgreSQL is the record
    reason: Forbidden
  - expression: |-
      !(request.operation != 'DELETE' && (!has(object.spec.mirror) || !has(object.status.mirror) || has(object.metadata.ownerReferences) || (has(object.spec.resolution)
      || object.spec.?approvals.orValue({}) != object.status.mirror.?approvals.orValue({})
      || object.metadata.?annotations[?'kubeffect.io/reconcile'] != object.status.mirror.?request)))
    message: a row is shown with spec.mirror and status.mirror, and with no owner and nobody's message
    reason: Forbidden
  - expression: |-
      !(request.operation == 'DELETE' && (has(oldObject.spec.resolution)
      || oldObject.spec.?approvals.orValue({}) != oldObject.status.mirror.?approvals.orValue({})
      || oldObject.metadata.?annotations[?'kubeffect.io/reconcile'] != oldObject.status.mirror.?request) && !has(namespaceObject.metadata.deletionTimestamp)
      && !(request.options.?preconditions.?resourceVersion.hasValue() && has(namespaceObject.metadata.annotations)
      && 'kubeffect.io/moving' in namespaceObject.metadata.annotations
      && authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).check('move').allowed()))
    message: 'this mirror holds a resolution, an approval or a request that has not reached its row: wait
      for the operator, or withdraw it'
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: mirrors.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  policyName: mirrors.kubeffect.io
  validationActions:
  - Deny
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: effects.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - kubeffect.io
      apiVersions:
      - '*'
      resources:
      - effects
      operations:
      - CREATE
      - UPDATE
      - DELETE
      scope: '*'
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
  matchConditions:
  - name: not-a-routine-write
    expression: |-
      !(request.operation != 'DELETE'
      && (request.operation == 'CREATE' ? object.status.state == 'EXECUTING' && object.spec.attempt.number == 1
      && size(dyn(object.spec)) == 3 && size(dyn(object.status)) == 3
      && has(object.status.leaseExpiresAt) && size(object.status.history) == 1
      && object.status.history[0].source == 'Caller' && object.status.history[0].attempt == 1
      && object.status.history[0].state == 'EXECUTING' && size(dyn(object.status.history[0])) == 6
      && object.status.history[0].by == object.spec.attempt.by && (!has(object.spec.attempt.worker) || !has(object.spec.attempt.worker.container)
      || object.spec.attempt.worker.container.podUid
      in request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].orValue([]))
      : oldObject.status.state == 'EXECUTING' && object.status.state == 'COMMITTED'
      && size(dyn(oldObject.spec)) == 3 && size(dyn(object.spec)) == 3 && size(dyn(oldObject.status)) == 3
      && size(dyn(object.status)) == (has(object.status.result) ? 3 : 2)
      && size(object.status.history) == 2 && size(dyn(object.status.history[1])) == 6
      && object.status.history[1].by == object.spec.attempt.by)
      && !has(object.metadata.annotations) && !has(object.metadata.ownerReferences)
      && object.spec.attempt.by == request.userInfo.username
      && authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('execute').allowed()) && !(request.operation == 'DELETE' ? has(oldObject.spec.mirror)
      : request.operation == 'CREATE' ? has(object.spec.mirror) || has(object.status.mirror)
      : object.status.?mirror != oldObject.status.?mirror)
  variables:
  - name: execute
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('execute').allowed()
  - name: reconcile
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('reconcile').allowed()
  - name: resolve
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('resolve').allowed()
  - name: approve
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('approve').allowed()
  - name: settle
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('settle').allowed()
  - name: restore
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('restore').allowed()
  - name: mirror
    expression: authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).name(object.metadata.name).check('mirror').allowed()
  - name: update
    expression: request.operation == 'UPDATE'
  - name: firstClaim
    expression: |-
      request.operation == 'CREATE' && (object.status.state == 'EXECUTING' && object.spec.attempt.number == 1
      && size(dyn(object.spec)) == 3 && size(dyn(object.status)) == 3
      && has(object.status.leaseExpiresAt) && size(object.status.history) == 1
      && object.status.history[0].source == 'Caller' && object.status.history[0].attempt == 1
      && object.status.history[0].state == 'EXECUTING' && size(dyn(object.status.history[0])) == 6
      || object.status.state == 'PENDING_APPROVAL' && object.spec.attempt.number == 1
      && size(dyn(object.spec)) == 3 && has(object.spec.attempt.approvalsRequired)
      && size(dyn(object.status)) == 3 && object.status.?attention.orValue('') == 'AwaitingApproval'
      && size(object.status.history) == 1 && object.status.history.all(e, e.source == 'Caller'
      && e.attempt == 1 && e.reason == 'Requested' && e.state == 'PENDING_APPROVAL'
      && size(dyn(e)) == 6))
  - name: claims
    expression: variables.firstClaim || (variables.update && object.spec.attempt != oldObject.spec.attempt)
  - name: changed
    expression: |-
      !variables.update ? [] :
      (dyn(object.status).map(field, field) + dyn(oldObject.status).map(field, field)).filter(field,
      dyn(object.status)[?field] != dyn(oldObject.status)[?field])
  - name: entry
    expression: object.status.history[size(object.status.history) - 1]
  - name: source
    expression: '''history'' in variables.changed ? string(variables.entry.source) : '''''
  - name: holders
    expression: |-
      variables.changed.exists(field, field in ['leaseExpiresAt', 'facts'])
      || ('state' in variables.changed && variables.source == '')
  - name: counts
    expression: |-
      'observed' in variables.changed
      && variables.changed.all(field, field in ['observed', 'conditions'])
      && object.status.?conditions.orValue([]).filter(c, c.type != 'ResolutionOvertaken')
      == oldObject.status.?conditions.orValue([]).filter(c, c.type != 'ResolutionOvertaken')
      && size(object.status.?conditions.orValue([]))
      >= size(oldObject.status.?conditions.orValue([]))
  - name: repeatsKept
    expression: |-
      variables.source == 'Verifier' && 'state' in variables.changed
      && object.status.state == 'COMMITTED' && oldObject.status.history.exists(e,
      e.attempt == variables.entry.attempt && e.reason == 'Present' && e.state == 'EXECUTING'
      && e.by == variables.entry.by && e.?evidence == variables.entry.?evidence
      && e.?result == object.status.?result) && variables.entry.reason == 'Present'
      && !has(variables.entry.result) && !has(variables.entry.message)
  - name: request
    expression: object.metadata.?annotations[?'kubeffect.io/reconcile']
  - name: requests
    expression: |-
      request.operation != 'DELETE' && variables.request.hasValue()
      && (!variables.update || variables.request
      != oldObject.metadata.?annotations[?'kubeffect.io/reconcile'])
  - name: resolves
    expression: |-
      variables.update && has(object.spec.resolution)
      && object.spec.?resolution != oldObject.spec.?resolution
  - name: approvers
    expression: |-
      !variables.update || variables.claims ? [] :
      (object.spec.?approvals.orValue({}).map(user, user)
      + oldObject.spec.?approvals.orValue({}).map(user, user)).filter(user,
      object.spec.?approvals[?user] != oldObject.spec.?approvals[?user])
  validations:
  - expression: |-
      !(request.operation == 'DELETE' && (!(oldObject.status.state in ['COMMITTED', 'FAILED']) || has(oldObject.status.attention)) && !has(namespaceObject.metadata.deletionTimestamp)
      && !(request.options.?preconditions.?resourceVersion.hasValue() && has(namespaceObject.metadata.annotations)
      && 'kubeffect.io/moving' in namespaceObject.metadata.annotations
      && authorizer.group('kubeffect.io').resource('effects').namespace(request.namespace).check('move').allowed()))
    message: 'deleting an unsettled Effect would let its call run again: resolve it first, or deny it
      if it awaits approval'
    reason: Forbidden
  - expression: '!(request.operation != ''DELETE'' && has(object.metadata.ownerReferences))'
    message: 'an Effect may have no metadata.ownerReferences: it must outlive whatever made it'
    reason: Forbidden
  - expression: '!(request.operation == ''CREATE'' && !variables.firstClaim) || variables.restore'
    message: creating an Effect that is not a first claim needs the verb 'restore' on effects, which the
      ClusterRole kubeffect-restorer has
    reason: Forbidden
  - expression: '!(variables.source == ''Restore'') || variables.restore'
    message: recording what a backup held needs the verb 'restore' on effects, which the ClusterRole kubeffect-restorer
      has
    reason: Forbidden
  - expression: '!(variables.claims && (variables.update || !variables.restore)) || variables.execute'
    message: a claim needs the verb 'execute' on effects, which the ClusterRole kubeffect-executor has
    reason: Forbidden
  - expression: '!(variables.claims && (variables.update || !variables.restore)) || object.spec.attempt.by
      == request.userInfo.username'
    messageExpression: '''spec.attempt.by must be your own user name: '' + request.userInfo.username'
    reason: Forbidden
  - expression: |-
      !(variables.claims && (variables.update || !variables.restore) && !(!has(object.spec.attempt.worker) || !has(object.spec.attempt.worker.container)
      || object.spec.attempt.worker.container.podUid
      in request.userInfo.?extra[?'authentication.kubernetes.io/pod-uid'].orValue([])))
    message: spec.attempt.worker.container may name only the pod that your token is bound to
    reason: Forbidden
  - expression: '!(variables.firstClaim && !variables.restore) || variables.entry.by == request.userInfo.username'
    messageExpression: '''by in the first history entry must be your own user name: '' + request.userInfo.username'
    reason: Forbidden
  - expression: '!(variables.claims && has(object.metadata.deletionTimestamp))'
    message: 'an Effect that is being deleted cannot be claimed: remove its finalizers'
    reason: Forbidden
  - expression: '!(variables.holders || variables.source in [''Caller'', ''Executor'']) || variables.execute'
    message: reporting on an attempt needs the verb 'execute' on effects, which the ClusterRole kubeffect-executor
      has
    reason: Forbidden
  - expression: '!(variables.holders && object.spec.attempt.by != request.userInfo.username)'
    message: only an attempt's holder may renew it, bind facts to it or report on it
    reason: Forbidden
  - expression: '!(variables.source == ''Executor'' && (variables.entry.attempt == object.spec.attempt.number
      ? object.spec.attempt.by != request.userInfo.username : oldObject.status.history.exists(e, e.attempt
      == variables.entry.attempt && e.reason == ''Claimed'' && e.by != request.userInfo.username)))'
    message: only an attempt's holder may report on it
    reason: Forbidden
  - expression: '!((variables.source in [''Verifier'', ''Resolution''] && !(variables.repeatsKept && variables.execute))
      || variables.changed.exists(field, !(field in [''state'', ''history'', ''result'', ''leaseExpiresAt'',
      ''facts'', ''attention'', ''conditions'', ''workerGone'', ''observed'', ''ready'']))) || variables.settle'
    message: recording evidence or a resolution needs the verb 'settle' on effects, which the ClusterRole
      kubeffect-settler has
    reason: Forbidden
  - expression: '!(variables.changed.exists(field, !(field in [''workerGone'', ''ready''])) && variables.source
      == '''' && !(object.spec.attempt.by == request.userInfo.username && variables.execute) && !variables.counts)
      || variables.settle'
    message: changing the conditions of another's attempt needs the verb 'settle' on effects, which the
      ClusterRole kubeffect-settler has
    reason: Forbidden
  - expression: '!(''ready'' in variables.changed && !(has(object.status.ready) && !object.status.ready.acknowledged
      && variables.changed.exists(field, field != ''ready''))) || variables.execute'
    message: acknowledging ready work needs the verb 'execute' on effects, which the ClusterRole kubeffect-executor
      has
    reason: Forbidden
  - expression: '!(''observed'' in variables.changed) || variables.execute'
    message: 'counting a call under mode: Observe needs the verb ''execute'' on effects, which the ClusterRole
      kubeffect-executor has'
    reason: Forbidden
  - expression: '!(''workerGone'' in variables.changed && !variables.settle) || variables.execute'
    message: saying that a worker is gone needs the verb 'execute' on effects, which the ClusterRole kubeffect-executor
      has
    reason: Forbidden
  - expression: '!(''workerGone'' in variables.changed && has(object.status.workerGone)) || object.status.workerGone.by
      == request.userInfo.username'
    messageExpression: '''status.workerGone.by must be your own user name: '' + request.userInfo.username'
    reason: Forbidden
  - expression: '!(!(variables.source in ['''', ''Resolution'', ''Approver''] || variables.repeatsKept))
      || variables.entry.by == request.userInfo.username'
    messageExpression: '''by in the new history entry must be your own user name: '' + request.userInfo.username'
    reason: Forbidden
  - expression: '!(!(variables.source in ['''', ''Verifier'']) && has(variables.entry.evidence))'
    message: only a Verifier entry may carry evidence
    reason: Forbidden
  - expression: '!(size(variables.approvers) > 0) || variables.approve'
    message: approving or denying a request needs the verb 'approve' on effects, which the ClusterRole
      kubeffect-approver has
    reason: Forbidden
  - expression: variables.approvers.all(user, user == request.userInfo.username)
    messageExpression: '''you may change only your own entry in spec.approvals, under your user name:
      '' + request.userInfo.username'
    reason: Forbidden
  - expression: '!(size(variables.approvers) > 0 && object.spec.attempt.by == request.userInfo.username)'
    message: you made this request, so another person must approve or deny it
    reason: Forbidden
  - expression: '!(variables.source == ''Approver'' && !variables.execute && !variables.settle) || variables.approve'
    message: recording a denial needs the verb 'approve' on effects, which the ClusterRole kubeffect-approver
      has
    reason: Forbidden
  - expression: '!(variables.source != '''' && has(variables.entry.approved) && !(variables.claims &&
      object.spec.attempt.number == oldObject.spec.attempt.number))'
    message: only the entry that starts an approved request may say who approved
    reason: Forbidden
  - expression: '!(variables.requests) || variables.reconcile'
    message: setting kubeffect.io/reconcile needs the verb 'reconcile' on effects, which the ClusterRole
      kubeffect-resolver has
    reason: Forbidden
  - expression: '!(variables.requests && size(variables.request.value()) > 128)'
    message: kubeffect.io/reconcile may have at most 128 characters
    reason: Forbidden
  - expression: '!(variables.resolves) || variables.resolve'
    message: setting spec.resolution needs the verb 'resolve' on effects, which the ClusterRole kubeffect-resolver
      has
    reason: Forbidden
  - expression: '!(variables.resolves) || object.spec.resolution.by == request.userInfo.username'
    messageExpression: '''spec.resolution.by must be your own user name: '' + request.userInfo.username'
    reason: Forbidden
  - expression: '!(variables.update && has(oldObject.spec.resolution) && !has(object.spec.resolution)
      && !variables.settle) || variables.resolve'
    message: withdrawing spec.resolution needs the verb 'resolve' on effects, which the ClusterRole kubeffect-resolver
      has
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: effects.kubeffect.io
  labels:
    app.kubernetes.io/name: kubeffect
spec:
  policyName: effects.kubeffect.io
  validationActions:
  - Deny
