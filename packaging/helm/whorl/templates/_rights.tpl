{{/*
What the values let whorl do. An upgrade with --reuse-values from the first release has
no conditions and no nfd at all.
*/}}
{{- define "whorl.rights" -}}
{{- $conditions := .Values.conditions | default dict }}
{{- $cordon := or $conditions.cordon $conditions.evict false }}
{{- $domains := concat (list .Values.labels.domain) (.Values.rbac.formerLabelDomains | default list) }}
{{- $taintKeys := $conditions.taintKeys | default list }}
{{- $labelKeys := .Values.rbac.extraLabelKeys | default list }}
{{- $annotationKeys := list }}
{{- if $cordon }}
  {{- range $domains }}{{ $taintKeys = append $taintKeys (print . "/unhealthy") }}{{ end }}
  {{- $labelKeys = append $labelKeys "whorl.node/cordon-group" }}
  {{- $annotationKeys = list "whorl.node/cordon" }}
{{- end }}
{{- $nfd := (.Values.nfd).enabled | default false }}
{{- dict
  "any" (or .Values.labels.enabled $nfd $conditions.enabled $cordon (not (empty $taintKeys))) "nfd" $nfd
  "report" ($conditions.enabled | default false) "cordon" $cordon "evict" ($conditions.evict | default false)
  "domains" $domains "taintKeys" (uniq $taintKeys) "labelKeys" $labelKeys "annotationKeys" $annotationKeys
  | toYaml }}
{{- end }}

{{/*
A CEL test of whether NFD's namespace rules allow a name. It takes a dict of key, which is an
expression, and under, the domains below node.kubernetes.io that are allowed. A name has at most one slash.
*/}}
{{- define "whorl.nfdAllows" -}}
{{ .key }}.contains("/") && (!("." + {{ .key }}).contains(".kubernetes.io/")
{{- range .under }} || ("." + {{ $.key }}).contains(".{{ . }}.node.kubernetes.io/"){{ end }})
{{- end }}

{{/* Binds the role of a name to whorl. It takes a dict of root, name, and namespace for a Role. */}}
{{- define "whorl.binding" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "whorl.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "whorl.serviceAccount" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{/* Enforces the admission policy of a name. It takes a dict of root and name. */}}
{{- define "whorl.policyBinding" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{- include "whorl.labels" .root | nindent 4 }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}
