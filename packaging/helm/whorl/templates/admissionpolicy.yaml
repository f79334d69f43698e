{{- if and .Values.labels.enabled .Values.rbac.create .Values.rbac.admissionPolicy (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "whorl.clusterName" . }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
  matchConditions:
    - name: is-whorl
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "whorl.serviceAccount" . }}"
  variables:
    - name: domains
      expression: {{ concat (list .Values.labels.domain) (.Values.rbac.formerLabelDomains | default list) | toJson | quote }}
    - name: before
      expression: oldObject.metadata.?labels.orValue({})
    - name: after
      expression: object.metadata.?labels.orValue({})
  validations:
    - message: whorl may change only the Node that its pod runs on
      expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: whorl may change only labels
      expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
    - message: whorl may change only labels in the chart's labels.domain and rbac.formerLabelDomains
      expression: >-
        [variables.before, variables.after].all(labels, labels.all(key,
          variables.before[?key] == variables.after[?key] ||
          variables.domains.exists(domain, key.startsWith(domain + "/"))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "whorl.clusterName" . }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
spec:
  policyName: {{ include "whorl.clusterName" . }}
  validationActions: [Deny]
{{- end }}
