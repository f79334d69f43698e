apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "whorl.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
data: {{- include "whorl.config" . | nindent 2 }}
