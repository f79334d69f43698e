{{- define "whorl.underRoot" -}}
{{- $paths := list }}
{{- range . }}{{ $paths = append $paths (print "/host" (clean .)) }}{{ end }}
{{- toJson $paths }}
{{- end }}

{{/* The config's files. Later ones win. */}}
{{- define "whorl.config" -}}
{{- $rights := include "whorl.rights" . | fromYaml }}
{{- $workerConfig := and $rights.nfd .Values.nfd.workerConfig -}}
10-chart.hcl: |
  # Storage facts would otherwise describe the container's own file system.
  data_dir = "/var/lib/whorl"

  client {
    cni_config_dir = {{ include "whorl.underRoot" .Values.cni.configDirs }}
    cni_path       = {{ include "whorl.underRoot" .Values.cni.binDirs }}
  }
  {{- if $rights.any }}

  publish "kubernetes" {
    label_domain = {{ toJson .Values.labels.domain }}
    {{- if and $rights.nfd (not .Values.labels.enabled) }}
    {{- /* NFD's outputs are published whatever include says, but exclude would hold them back. */}}
    include = []
    {{- else if .Values.labels.include }}
    include = {{ toJson .Values.labels.include }}
    {{- end }}
    {{- with ternary .Values.labels.exclude (list "*") (or .Values.labels.enabled $rights.nfd) }}
    exclude = {{ toJson . }}
    {{- end }}
  }
  {{- end }}
  {{- if $rights.nfd }}

  nfd {
    cluster_rules = true
    {{- if $workerConfig }}
    worker_config = "/etc/whorl.d/nfd-worker.conf"
    {{- end }}
  }
  {{- end }}
  {{- if (.Values.metrics).enabled }}

  api {
    listen     = ":{{ include "whorl.metricsPort" . }}"
    token_file = "/etc/whorl-metrics/token"
  }

  metrics {
    facts   = {{ .Values.metrics.facts | default list | toJson }}
    numbers = {{ .Values.metrics.numbers | default list | toJson }}
  }
  {{- end }}
{{- with $workerConfig }}
nfd-worker.conf: {{ ternary . (toYaml .) (kindIs "string" .) | toJson }}
{{- end }}
{{- with .Values.config }}
50-values.hcl: {{ toJson . }}
{{- end }}
90-pod.hcl: |
  # The host's directories are mounted here, and the probes dial here.
  state_dir = "/var/lib/whorl"
  run_dir   = "/run/whorl"
{{- end }}
