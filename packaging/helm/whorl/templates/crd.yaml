{{- define "whorl.crd.expression" -}}
type: object
required: [op]
properties:
  op:
    type: string
    enum: [Exists, DoesNotExist, In, NotIn, InRegexp, Gt, Ge, Lt, Le, GtLt, GeLe, IsTrue, IsFalse]
  value: {type: array, items: {type: string}}
  type: {type: string, description: 'With "version", comparisons are of versions and not of integers.'}
{{- end }}

{{- define "whorl.crd.terms" -}}
type: array
description: Terms that must all hold.
items:
  type: object
  required: [feature]
  properties:
    feature: {type: string, description: "Such as pci.device."}
    matchExpressions:
      type: object
      description: Tests of the feature's elements, by name, which must all hold.
      additionalProperties: {{- include "whorl.crd.expression" . | nindent 8 }}
    matchName:
      description: A test that the name of some element must pass.
      {{- include "whorl.crd.expression" . | nindent 6 }}
{{- end }}

{{- if (.Values.nfd).installCRD }}
{{- $name := "nodefeaturerules.nfd.k8s-sigs.io" }}
{{- /* Tools that only render the chart have no lookup, but pass the cluster's API versions. */}}
{{- if not (or (.Capabilities.APIVersions.Has "nfd.k8s-sigs.io/v1alpha1/NodeFeatureRule") (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name)) }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: {{ $name }}
  annotations:
    # A hook is no part of the release, so Helm never changes or deletes it. Deleting a CRD
    # deletes its objects, and resource-policy: keep is lost once NFD's has replaced this one.
    helm.sh/hook: pre-install,pre-upgrade
spec:
  group: nfd.k8s-sigs.io
  scope: Cluster
  names: {kind: NodeFeatureRule, listKind: NodeFeatureRuleList, plural: nodefeaturerules, singular: nodefeaturerule, shortNames: [nfr]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          description: Rules that turn a machine's features into labels and other fields of its Node.
          required: [spec]
          properties:
            spec:
              type: object
              required: [rules]
              properties:
                rules:
                  type: array
                  description: They run in this order, and each sees the labels and vars of those before it.
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      {{- range list "labels" "vars" "annotations" "extendedResources" }}
                      {{ . }}: {type: object, additionalProperties: {type: string}}
                      {{- end }}
                      {{- range list "labelsTemplate" "varsTemplate" }}
                      {{ . }}: {type: string, description: "A Go template that prints lines of NAME=VALUE."}
                      {{- end }}
                      taints:
                        type: array
                        items:
                          type: object
                          required: [key, effect]
                          properties:
                            key: {type: string}
                            value: {type: string}
                            effect: {type: string}
                            timeAdded: {type: string, format: date-time}
                      matchFeatures: {{- include "whorl.crd.terms" . | nindent 24 }}
                      matchAny:
                        type: array
                        description: Alternatives, of which one must hold.
                        items:
                          type: object
                          required: [matchFeatures]
                          properties:
                            matchFeatures: {{- include "whorl.crd.terms" . | nindent 30 }}
{{- end }}
{{- end }}
