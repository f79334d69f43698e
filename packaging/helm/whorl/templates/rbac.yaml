{{- if and .Values.labels.enabled .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "whorl.clusterName" . }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "whorl.clusterName" . }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "whorl.clusterName" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "whorl.serviceAccount" . | quote }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
