{{- if include "kubeffect.inbox.enabled" . }}
{{- $name := include "kubeffect.inbox.name" . }}
# It has no right on any Effect: every request runs as the person who made it.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "kubeffect.inbox.metadata" . | nindent 2 }}
{{- if .Values.inbox.impersonate.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "kubeffect.inbox.labels" . | nindent 4 }}
rules:
  {{- range $resource := list "users" "groups" }}
  {{- /* A rule with no name would allow every name, so then there is no rule. */}}
  {{- with get $.Values.inbox.impersonate $resource }}
  - apiGroups: [""]
    resources: [{{ $resource }}]
    verbs: [impersonate]
    resourceNames: {{ toJson . }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "kubeffect.inbox.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
{{- end }}
