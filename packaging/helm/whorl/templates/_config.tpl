{{- define "whorl.underRoot" -}}
{{- $paths := list }}
{{- range . }}{{ $paths = append $paths (print "/host" (clean .)) }}{{ end }}
{{- toJson $paths }}
{{- end }}

{{/* The config's files. Later ones win. */}}
{{- define "whorl.config" -}}
10-chart.hcl: |
  # Storage facts would otherwise describe the container's own file system.
  data_dir = "/var/lib/whorl"

  client {
    cni_config_dir = {{ include "whorl.underRoot" .Values.cni.configDirs }}
    cni_path       = {{ include "whorl.underRoot" .Values.cni.binDirs }}
  }
  {{- if (include "whorl.rights" . | fromYaml).any }}

  publish "kubernetes" {
    label_domain = {{ toJson .Values.labels.domain }}
    {{- with .Values.labels.include }}
    include = {{ toJson . }}
    {{- end }}
    {{- with ternary .Values.labels.exclude (list "*") (.Values.labels.enabled | default false) }}
    exclude = {{ toJson . }}
    {{- end }}
  }
  {{- end }}
{{- with .Values.config }}
50-values.hcl: {{ toJson . }}
{{- end }}
90-pod.hcl: |
  # The host's directories are mounted here, and the probes dial here.
  state_dir = "/var/lib/whorl"
  run_dir   = "/run/whorl"
{{- end }}
