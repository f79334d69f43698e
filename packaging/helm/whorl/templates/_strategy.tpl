{{/* Keys are tested for nil, because "default" and "merge" take a 0 for unset. */}}
{{- define "whorl.updateStrategy" -}}
{{- $user := .Values.updateStrategy | default dict }}
{{- $type := $user.type | default "RollingUpdate" -}}
type: {{ $type }}
{{- if eq $type "RollingUpdate" }}
  {{- $pair := dict "maxSurge" 0 "maxUnavailable" 1 }}
  {{- if .Values.seamlessUpgrades.enabled }}
    {{- $pair = dict "maxSurge" 1 "maxUnavailable" 0 }}
  {{- end }}
  {{- range $key, $value := $user.rollingUpdate }}
    {{- if not (kindIs "invalid" $value) }}
      {{- if not (regexMatch "^([0-9]+|(100|[0-9]{1,2})%)$" (toString $value)) }}
        {{- fail (printf "updateStrategy.rollingUpdate.%s is %v: give a count of nodes, or a percentage up to 100%%" $key $value) }}
      {{- end }}
      {{- $_ := set $pair $key (ternary $value (int $value) (hasSuffix "%" (toString $value))) }}
    {{- end }}
  {{- end }}
  {{- $noSurge := regexMatch "^0+%?$" (toString $pair.maxSurge) }}
  {{- if eq $noSurge (regexMatch "^0+%?$" (toString $pair.maxUnavailable)) }}
    {{- fail (printf "updateStrategy.rollingUpdate comes to maxSurge: %v and maxUnavailable: %v, but Kubernetes needs exactly one of them to be 0. Set both: maxUnavailable: 0 starts the new pod first, and needs seamlessUpgrades.enabled; maxSurge: 0 stops the old pod first" $pair.maxSurge $pair.maxUnavailable) }}
  {{- end }}
rollingUpdate: {{- toYaml $pair | nindent 2 }}
{{- end }}
{{- end }}
