{{- define "whorl.name" -}}
{{ ternary .Release.Name (printf "%s-whorl" .Release.Name) (contains "whorl" .Release.Name) }}
{{- end }}

{{/* For objects that have no namespace. */}}
{{- define "whorl.clusterName" -}}
{{ include "whorl.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "whorl.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{ .Values.serviceAccount.name | default (include "whorl.name" .) }}
{{- else -}}
{{ required "serviceAccount.create is false: set serviceAccount.name to the account that whorl should use" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{- define "whorl.selector" -}}
app.kubernetes.io/name: whorl
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{- define "whorl.labels" -}}
{{ include "whorl.selector" . }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "whorl.metricsPort" -}}
{{ .Values.metrics.port | default 4650 | int }}
{{- end }}
