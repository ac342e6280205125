{{- if include "kubeffect.inbox.enabled" . }}
{{- $inbox := .Values.inbox }}
{{- $config := include "kubeffect.inbox.config" . }}
{{- $variables := dict "KUBEFFECT_INBOX_CLIENT_SECRET" $inbox.oidc.clientSecret "KUBEFFECT_DATABASE_URL" $inbox.databaseSecret }}
{{- $authorities := dict }}
{{- if ($inbox.oidc.caSecret).name }}
{{- $_ := set $authorities "issuer-ca" $inbox.oidc.caSecret }}
{{- end }}
{{- if and $inbox.databaseSecret.name .Values.postgres.caSecret.name }}
{{- $_ := set $authorities "database-ca" .Values.postgres.caSecret }}
{{- end }}
{{- $env := list }}
{{- range $name, $secret := $variables }}
{{- if ($secret).name }}
{{- $env = append $env (dict "name" $name "valueFrom" (dict "secretKeyRef" $secret)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kubeffect.inbox.metadata" . | nindent 2 }}
data:
  inbox.yaml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubeffect.inbox.metadata" . | nindent 2 }}
spec:
  # Sessions and previews live in the process.
  replicas: 1
  # So that a pod which cannot start does not replace one that works.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "kubeffect.inbox.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "kubeffect.inbox.labels" . | fromYaml) ($inbox.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- /* It reads its file once, so a change must restart it. */}}
        {{- merge (dict "checksum/config" (sha256sum $config)) ($inbox.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "kubeffect.inbox.name" . }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: inbox
          image: {{ include "kubeffect.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - inbox
            - --config=/etc/kubeffect/inbox/inbox.yaml
            - --listen={{ $inbox.listenAddress }}:8080
            {{- range $inbox.namespaces | default .Values.namespaces }}
            - --namespace={{ . }}
            {{- else }}
            - --all-namespaces
            {{- end }}
          {{- with $env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          {{- /* Patient, since a large file keeps the one replica busy, and a restart signs everyone out. */}}
          {{- range list "livenessProbe" "readinessProbe" }}
          {{ . }}:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          {{- end }}
          resources:
            {{- toYaml ($inbox.resources | default dict) | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/kubeffect/inbox, readOnly: true}
            {{- range $name, $_ := $authorities }}
            - {name: {{ $name }}, mountPath: /etc/kubeffect/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        # For uploads while they are read. In memory, since they hold customers' data.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 256Mi}
        - name: config
          configMap: {name: {{ include "kubeffect.inbox.name" . }}}
        {{- range $name, $secret := $authorities }}
        - name: {{ $name }}
          secret:
            secretName: {{ quote $secret.name }}
            items: [{key: {{ quote $secret.key }}, path: ca.crt}]
        {{- end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $inbox $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
{{- end }}
