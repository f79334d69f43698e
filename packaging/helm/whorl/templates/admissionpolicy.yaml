{{- $rights := include "whorl.rights" . | fromYaml }}
{{- $name := include "whorl.clusterName" . }}
{{- $isWhorl := printf "request.userInfo.username == 'system:serviceaccount:%s:%s'" .Release.Namespace (include "whorl.serviceAccount" .) }}
{{- $ownNode := "request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])" }}
{{- $nfdLabel := "" }}{{ $nfdAnnotation := "" }}{{ $nfdTaint := "" }}
{{- $nfdResource := include "whorl.nfdAllows" (dict "key" "key" "under" (list "feature")) }}
{{- $nfdHint := "; NFD's outputs need nfd.enabled" }}
{{- if $rights.nfd }}
  {{- $nfdLabel = print " || " (include "whorl.nfdAllows" (dict "key" "key" "under" (list "feature" "profile"))) }}
  {{- /* These are NFD's lists of what it has written. A master with -instance puts that name in front. */}}
  {{- $nfdAnnotation = print " || " $nfdResource ` || key.matches("(^|[.])nfd[.]node[.]kubernetes[.]io/(feature-labels|feature-annotations|extended-resources|taints)$")` }}
  {{- $nfdTaint = print " || " (include "whorl.nfdAllows" (dict "key" "taint.key" "under" (list "feature"))) }}
  {{- $nfdHint = "; with nfd.enabled it may also change what NFD's namespace rules allow" }}
{{- end }}
{{- if and $rights.any .Values.rbac.create .Values.rbac.admissionPolicy (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        # A patch of the status can change labels and annotations too.
        resources: [nodes, nodes/status]
        operations: [UPDATE]
  matchConditions:
    - name: is-whorl
      expression: {{ $isWhorl }}
  # Each of these is a part of the Node, before and after. A check runs over both, so
  # that it covers what was added and what was removed.
  variables:
    {{- range $variable, $path := dict "labels" "metadata.?labels" "annotations" "metadata.?annotations" "specs" "?spec" "statuses" "?status" }}
    - name: {{ $variable }}
      expression: "[dyn(oldObject), dyn(object)].map(node, node.{{ $path }}.orValue({}))"
    {{- end }}
    - name: taints
      expression: variables.specs.map(spec, spec.?taints.orValue([]))
    - name: conditions
      expression: variables.statuses.map(status, status.?conditions.orValue([]))
  validations:
    - message: whorl may change only the Node that its pod runs on
      expression: object.metadata.name in {{ $ownNode }}
    - message: whorl may change only labels, and what the chart's conditions values allow; a cordon needs conditions.cordon{{ $nfdHint }}
      expression: >-
        variables.specs.all(spec, spec.all(key,
          key == "taints" || variables.specs[0][?key] == variables.specs[1][?key])) &&
        variables.statuses.all(status, status.all(key,
          key in {{ toJson (ternary (list "conditions" "capacity" "allocatable") (list "conditions") $rights.nfd) }} || variables.statuses[0][?key] == variables.statuses[1][?key])) &&
        variables.annotations.all(annotations, annotations.all(key,
          key in {{ toJson $rights.annotationKeys }} || variables.annotations[0][?key] == variables.annotations[1][?key]{{ $nfdAnnotation }})) &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
    - message: whorl may change only labels in the chart's labels.domain, rbac.formerLabelDomains and rbac.extraLabelKeys; a cordon needs conditions.cordon{{ $nfdHint }}
      expression: >-
        variables.labels.all(labels, labels.all(key,
          variables.labels[0][?key] == variables.labels[1][?key] ||
          {{ toJson $rights.domains }}.exists(domain, key.startsWith(domain + "/")) ||
          key in {{ toJson $rights.labelKeys }}{{ $nfdLabel }}))
    - message: whorl may change only the taints of the chart's conditions.cordon and conditions.taintKeys, and add them only as NoSchedule{{ $nfdHint }}
      expression: >-
        variables.taints[0].all(taint, taint in variables.taints[1] || taint.key in {{ toJson $rights.taintKeys }}{{ $nfdTaint }}) &&
        variables.taints[1].all(taint, taint in variables.taints[0] || taint.key in {{ toJson $rights.taintKeys }} && taint.effect == "NoSchedule"{{ $nfdTaint }})
    {{- if $rights.nfd }}
    - message: whorl may change only the extended resources that NFD's namespace rules allow
      expression: >-
        ["capacity", "allocatable"].map(part, variables.statuses.map(status, status[?part].orValue({}))).all(versions,
          versions.all(resources, resources.all(key, versions[0][?key] == versions[1][?key] || {{ $nfdResource }})))
    {{- end }}
    # whorl's reasons start with its name. A type may appear only once, or a second could hide the first.
    - message: whorl may change only its own conditions, and those only with conditions.enabled
      expression: >-
        variables.conditions.all(conditions, conditions.all(c,
          c in variables.conditions[0] && c in variables.conditions[1] ||
          {{ $rights.report }} && c.?reason.orValue("").startsWith("Whorl") &&
          !(c.type in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"]) &&
          conditions.exists_one(other, other.type == c.type)))
---
{{ include "whorl.policyBinding" (dict "root" . "name" $name) }}
{{- if or $rights.report $rights.cordon }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.objects
  labels: {{- include "whorl.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE]
      - apiGroups: [coordination.k8s.io]
        apiVersions: [v1]
        resources: [leases]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: is-whorl
      expression: {{ $isWhorl }}
  validations:
    - message: whorl may post events only about the Node that its pod runs on
      expression: >-
        request.resource.resource != "events" ||
        dyn(object).involvedObject.kind == "Node" && dyn(object).involvedObject.name in {{ $ownNode }}
    - message: whorl may change only its own Leases
      expression: request.resource.resource != "leases" || request.name.startsWith("whorl-cordon-")
---
{{ include "whorl.policyBinding" (dict "root" . "name" (print $name ".objects")) }}
{{- end }}
{{- if $rights.evict }}
---
# An Eviction does not name its pod's node, so the pods of its namespace are the policy's parameters.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}.evictions
  labels: {{- include "whorl.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: Pod}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/eviction]
        operations: [CREATE]
  matchConditions:
    - name: is-whorl
      expression: {{ $isWhorl }}
    - name: is-the-pod
      expression: params.metadata.name == request.name
  validations:
    - message: whorl may evict only from the Node that its pod runs on
      expression: params.spec.?nodeName.orValue("") in {{ $ownNode }}
---
{{ include "whorl.policyBinding" (dict "root" . "name" (print $name ".evictions")) }}
  # Deny would apply to everyone's evictions. With no pods there is nothing to protect.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}
{{- end }}
