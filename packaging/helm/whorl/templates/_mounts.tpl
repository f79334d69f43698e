{{/*
What whorl reads of the host, by its place under -root. "follow" is for directories
in which the host mounts and unmounts things while the pod runs.
*/}}
{{- define "whorl.hostMounts" -}}
{{- $mounts := dict
  "/proc" (dict "type" "Directory")
  "/sys" (dict "type" "Directory")
  "/dev" (dict "type" "Directory")
  "/etc/os-release" (dict "type" "File") }}
{{- range concat .Values.cni.configDirs .Values.cni.binDirs }}
  {{- $_ := set $mounts (clean .) (dict "type" "DirectoryOrCreate") }}
{{- end }}
{{- if .Values.dra.enabled }}
  {{- $kubelet := clean .Values.dra.kubeletDir }}
  {{- $_ := set $mounts "/var/lib/kubelet/plugins_registry" (dict "type" "Directory" "from" (print $kubelet "/plugins_registry")) }}
  {{- $_ := set $mounts "/var/lib/kubelet/plugins" (dict "type" "Directory" "from" (print $kubelet "/plugins") "follow" true) }}
{{- end }}
{{- if .Values.nvidia.enabled }}
  {{- range .Values.nvidia.driverDirs }}
    {{- $_ := set $mounts (clean .) (dict "type" "DirectoryOrCreate" "follow" true) }}
  {{- end }}
{{- end }}
{{- toYaml $mounts }}
{{- end }}

{{/* The hash keeps /a/b and /a-b apart. */}}
{{- define "whorl.volumeName" -}}
host{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trunc 50 }}-{{ sha256sum . | trunc 6 }}
{{- end }}
