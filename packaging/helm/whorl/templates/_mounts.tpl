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
{{- if (.Values.nfd).enabled }}
  {{- $nfd := "/etc/kubernetes/node-feature-discovery" }}
  {{- /* After --reuse-values from a release without nfd, there is no default to read. */}}
  {{- $kernelDirs := dig "kernelDirs" (list "/boot" "/lib/modules") .Values.nfd }}
  {{- range concat $kernelDirs (list (print $nfd "/features.d") (print $nfd "/custom.d")) }}
    {{- $_ := merge $mounts (dict (clean .) (dict "type" "DirectoryOrCreate")) }}
  {{- end }}
  {{- /* Fedora's kernel config is looked for here. Other hosts lack the directory, and may not let it be made. */}}
  {{- if and (hasKey $mounts "/lib/modules") (not (or (hasKey $mounts "/usr") (hasKey $mounts "/usr/lib"))) }}
    {{- $_ := merge $mounts (dict "/usr/lib/modules" (dict "type" "DirectoryOrCreate" "from" "/lib/modules")) }}
  {{- end }}
{{- end }}
{{- toYaml $mounts }}
{{- end }}

{{/* The hash keeps /a/b and /a-b apart. */}}
{{- define "whorl.volumeName" -}}
host{{ regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trunc 50 }}-{{ sha256sum . | trunc 6 }}
{{- end }}
