{{- $rights := include "whorl.rights" . | fromYaml }}
{{- $name := include "whorl.clusterName" . }}
{{- if and $rights.any .Values.rbac.create -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch, watch{{ if $rights.cordon }}, list{{ end }}]
  {{- if or $rights.report $rights.nfd }}
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  {{- if $rights.nfd }}
  - apiGroups: [nfd.k8s-sigs.io]
    resources: [nodefeaturerules]
    verbs: [list, watch]
  {{- end }}
  {{- if $rights.evict }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
{{ include "whorl.binding" (dict "root" . "name" $name) }}
{{- if or $rights.report $rights.cordon }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}.events
  # A Node's events are always here.
  namespace: default
  labels: {{- include "whorl.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
{{ include "whorl.binding" (dict "root" . "name" (print $name ".events") "namespace" "default") }}
{{- end }}
{{- if $rights.cordon }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}.leases
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch, delete]
---
{{ include "whorl.binding" (dict "root" . "name" (print $name ".leases") "namespace" .Release.Namespace) }}
{{- end }}
{{- end }}
