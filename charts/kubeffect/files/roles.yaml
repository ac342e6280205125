# Written by `make generate`. Change sdk/kubeffect instead.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: 'false'
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  - effectpolicies
  - effectverifiers
  - effectruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-executor
  labels:
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  - effectpolicies
  - effectverifiers
  - effectruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  verbs:
  - create
  - update
  - patch
  - execute
  - reconcile
- apiGroups:
  - kubeffect.io
  resources:
  - effectruns
  verbs:
  - create
  - update
  - execute
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-resolver
  labels:
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  - effectpolicies
  - effectverifiers
  - effectruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  verbs:
  - update
  - patch
  - resolve
  - reconcile
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-approver
  labels:
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  - effectpolicies
  - effectverifiers
  - effectruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  verbs:
  - update
  - patch
  - approve
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-settler
  labels:
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  - effectpolicies
  - effectverifiers
  - effectruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  verbs:
  - update
  - patch
  - settle
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-restorer
  labels:
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  - effectpolicies
  - effectverifiers
  - effectruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  verbs:
  - create
  - update
  - patch
  - restore
- apiGroups:
  - kubeffect.io
  resources:
  - effectruns
  verbs:
  - create
  - restore
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-operator
  labels:
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  - effectpolicies
  - effectverifiers
  - effectruns
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeffect.io
  resources:
  - effects
  verbs:
  - create
  - update
  - patch
  - settle
  - mirror
  - delete
- apiGroups:
  - kubeffect.io
  resources:
  - effectruns
  verbs:
  - update
  - settle
  - delete
- apiGroups:
  - kubeffect.io
  resources:
  - effectpolicies/status
  - effectverifiers/status
  verbs:
  - patch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - patch
  resourceNames:
  - kubeffect-operator
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
  - list
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeffect-policy-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
    app.kubernetes.io/name: kubeffect
rules:
- apiGroups:
  - kubeffect.io
  resources:
  - effectpolicies
  - effectverifiers
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - list
  resourceNames:
  - kubeffect-operator
