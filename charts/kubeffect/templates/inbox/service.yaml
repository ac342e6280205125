{{- if include "kubeffect.inbox.enabled" . }}
apiVersion: v1
kind: Service
metadata:
  {{- include "kubeffect.inbox.metadata" . | nindent 2 }}
spec:
  ports:
    - {name: http, port: 80, targetPort: http}
  selector:
    {{- include "kubeffect.inbox.selector" . | nindent 4 }}
{{- $ingress := .Values.inbox.ingress }}
{{- if $ingress.enabled }}
{{- $host := (urlParse .Values.inbox.url).hostname | lower }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "kubeffect.inbox.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ quote . }}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "kubeffect.inbox.name" . }}
                port: {name: http}
{{- end }}
{{- end }}
