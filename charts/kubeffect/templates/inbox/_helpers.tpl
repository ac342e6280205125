{{- /* After `helm upgrade --reuse-values` from a chart without the inbox, `.Values.inbox` is nil. */}}

{{- define "kubeffect.inbox.name" -}}
kubeffect-inbox
{{- end }}

{{/* Under another name than the operator's, whose Service, budget and network policy select by it. */}}
{{- define "kubeffect.inbox.selector" -}}
app.kubernetes.io/name: {{ include "kubeffect.inbox.name" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "kubeffect.inbox.labels" -}}
{{ merge (include "kubeffect.inbox.selector" . | fromYaml) (include "kubeffect.labels" . | fromYaml) | toYaml }}
{{- end }}

{{- define "kubeffect.inbox.metadata" -}}
name: {{ include "kubeffect.inbox.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "kubeffect.inbox.labels" . | nindent 2 }}
{{- end }}

{{/* "true" if it is enabled. Every template asks this first, so none sees values that are wrong. */}}
{{- define "kubeffect.inbox.enabled" -}}
{{- if (.Values.inbox).enabled }}
{{- include "kubeffect.inbox.check" . }}true
{{- end }}
{{- end }}

{{- define "kubeffect.inbox.check" -}}
{{- $inbox := .Values.inbox }}
{{- range list "oidc" "impersonate" "databaseSecret" "ingress" "networkPolicy" "listenAddress" }}
{{- if not (get $inbox .) }}
{{- fail (printf "inbox.%s lacks its defaults. Upgrade with --reset-then-reuse-values, not --reuse-values, and do not set it to null." .) }}
{{- end }}
{{- end }}

{{- $host := "(https://(\\[[0-9a-fA-F:]+\\]|[-.A-Za-z0-9]+)|http://(localhost|127\\.0\\.0\\.1))(:[1-9][0-9]{0,4})?" }}
{{- if not (regexMatch (printf "^%s/?$" $host) ($inbox.url | default "")) }}
{{- fail "Set inbox.url to the address that people will open, such as https://inbox.example.com. It has no path, and only loopback may be http://." }}
{{- end }}
{{- if not (regexMatch (printf "^%s(/[^\\s@?#\\\\]*)?$" $host) ($inbox.oidc.issuer | default "")) }}
{{- fail "Set inbox.oidc.issuer to your sign-in provider's issuer, such as https://login.example.com." }}
{{- end }}
{{- if not $inbox.oidc.clientId }}
{{- fail (printf "Set inbox.oidc.clientId. Register a client at your provider, with the redirect URI %s/auth/callback." (trimSuffix "/" $inbox.url)) }}
{{- end }}
{{- if and $inbox.ingress.enabled (not (regexMatch "^https://[-.A-Za-z0-9]*[A-Za-z][-.A-Za-z0-9]*(:|/|$)" $inbox.url)) }}
{{- fail "inbox.ingress takes its host from inbox.url, which must be https:// and a host name." }}
{{- end }}

{{- $names := concat ($inbox.impersonate.users | default list) ($inbox.impersonate.groups | default list) }}
{{- range $names }}
{{- if or (eq . "*") (hasPrefix "system:" .) }}
{{- fail (printf "inbox.impersonate lists %q. List people and their groups by name: neither * nor system: is allowed." .) }}
{{- end }}
{{- end }}
{{- range $list, $field := dict "users" "usernamePrefix" "groups" "groupsPrefix" }}
{{- range get $inbox.impersonate $list | default list }}
{{- if not (hasPrefix (get $inbox.impersonate $field) .) }}
{{- fail (printf "inbox.impersonate.%s lists %q, which lacks the %s. Write each name as the cluster knows it." $list . $field) }}
{{- end }}
{{- end }}
{{- end }}
{{- if and $inbox.impersonate.enabled (not $inbox.impersonate.users) }}
{{- fail "Set inbox.impersonate.users. List each person: Kubernetes cannot limit impersonation to a group's members." }}
{{- end }}
{{- if and $names (not $inbox.impersonate.enabled) }}
{{- fail "inbox.impersonate lists names, which limit nobody unless you set inbox.impersonate.enabled." }}
{{- end }}

{{- range $inbox.namespaces }}
{{- if and $.Values.namespaces (not (has . $.Values.namespaces)) }}
{{- fail (printf "%s is in inbox.namespaces, so add it to namespaces. Decisions there need the operator." .) }}
{{- end }}
{{- end }}
{{- with $inbox.databaseSecret }}
{{- if and .name (not $.Values.postgres.secret.name) }}
{{- fail "inbox.databaseSecret needs postgres.secret.name. Decisions on rows need the operator." }}
{{- end }}
{{- if and .name (eq .name $.Values.postgres.secret.name) (eq .key $.Values.postgres.secret.key) }}
{{- fail "inbox.databaseSecret is the operator's URL, which can forge an approval. Give the inbox a role of its own, with the job viewer." }}
{{- end }}
{{- end }}
{{- if and .Values.networkPolicy.enabled (not $inbox.networkPolicy.from) }}
{{- fail "With networkPolicy.enabled, set inbox.networkPolicy.from to your ingress controller's pods. Otherwise nobody could reach the inbox." }}
{{- end }}
{{- end }}

{{/* The file of `kubeffect inbox --config`. As JSON, in which a name such as `no` stays text. */}}
{{- define "kubeffect.inbox.config" -}}
{{- $inbox := .Values.inbox }}
{{- $oidc := omit $inbox.oidc "clientSecret" "caSecret" }}
{{- if ($inbox.oidc.caSecret).name }}
{{- $_ := set $oidc "caFile" "/etc/kubeffect/issuer-ca/ca.crt" }}
{{- end }}
{{- $config := dict "url" $inbox.url "oidc" $oidc }}
{{- if $inbox.impersonate.enabled }}
{{- $_ := set $config "impersonate" (omit $inbox.impersonate "enabled") }}
{{- end }}
{{- toPrettyJson $config }}
{{- end }}
