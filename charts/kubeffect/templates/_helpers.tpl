{{/* The CRDs and roles have fixed names, so a cluster has one release, and this name is fixed too. */}}
{{- define "kubeffect.name" -}}
kubeffect-operator
{{- end }}

{{- define "kubeffect.selector" -}}
app.kubernetes.io/name: kubeffect
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kubeffect.labels" -}}
{{ include "kubeffect.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and a user's labels. Ours win, because selectors depend on them. */}}
{{- define "kubeffect.labelsWith" -}}
{{ merge (include "kubeffect.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{/* The metadata of a resource in the release's namespace. */}}
{{- define "kubeffect.metadata" -}}
name: {{ include "kubeffect.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kubeffect.labels" . | nindent 2 }}
{{- end }}

{{- define "kubeffect.image" -}}
{{- $image := .Values.image }}
{{- $repository := required "Set image.repository. No image of kubeffect is published, so build and push your own: see docs/guides/install.md." $image.repository }}
{{- if regexMatch "[@\\s]|:[^/]*$" $repository }}
{{- fail (printf "image.repository is %q, but must be a name alone. Give a tag in image.tag, or a digest in image.digest." $repository) }}
{{- end }}
{{- if regexMatch "://|/.*[A-Z]" $repository }}
{{- fail (printf "image.repository is %q. Write it in lower case and with no https://, as in registry.example.com/kubeffect." $repository) }}
{{- end }}
{{- if $image.digest }}
{{- printf "%s@%s" $repository $image.digest }}
{{- else }}
{{- printf "%s:%s" $repository ($image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{/* A NetworkPolicy's egress rule. Takes TCP ports, and peers, of which none means any. */}}
{{- define "kubeffect.egress" -}}
- ports:
    {{- range first . }}
    - {port: {{ int . }}, protocol: TCP}
    {{- end }}
  {{- with last . }}
  to:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The rules for DNS, the API server and the database. Takes the root, and whether there is a database. */}}
{{- define "kubeffect.egressToStores" -}}
{{- $policy := (first .).Values.networkPolicy }}
{{- $apiServer := list }}
{{- range $policy.apiServerCidrs }}
{{- $apiServer = append $apiServer (dict "ipBlock" (dict "cidr" .)) }}
{{- end -}}
# Some managed clusters give pods the API server's name in place of its address.
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{ include "kubeffect.egress" (list $policy.apiServerPorts $apiServer) }}
{{- if last . }}
{{ include "kubeffect.egress" (list $policy.databasePorts $policy.databaseTo) }}
{{- end }}
{{- end }}
