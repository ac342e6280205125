{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "kubeffect.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "kubeffect.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peer would admit everyone, so then there is no rule. */}}
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - ports: [{port: http, protocol: TCP}]
      from:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  egress:
    {{- include "kubeffect.egressToStores" (list . .Values.postgres.secret.name) | nindent 4 }}
{{- end }}
