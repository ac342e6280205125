{{- if and (include "kubeffect.inbox.enabled" .) .Values.networkPolicy.enabled }}
{{- $policy := .Values.inbox.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kubeffect.inbox.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kubeffect.inbox.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: http, protocol: TCP}]
      from:
        {{- toYaml $policy.from | nindent 8 }}
  egress:
    {{- include "kubeffect.egressToStores" (list . .Values.inbox.databaseSecret.name) | nindent 4 }}
    {{- include "kubeffect.egress" (list $policy.issuerPorts $policy.issuerTo) | nindent 4 }}
{{- end }}
