{{- if .Values.serviceAccount.create -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "whorl.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
{{- end }}
