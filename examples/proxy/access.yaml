apiVersion: v1
kind: ServiceAccount
metadata:
  name: billing
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: billing
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubeffect-executor}
subjects:
  - {kind: ServiceAccount, name: billing}
