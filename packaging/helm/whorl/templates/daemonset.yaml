{{- $mounts := include "whorl.hostMounts" . | fromYaml }}
{{- $rights := include "whorl.rights" . | fromYaml }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if not (has (dict "operator" "Exists") $tolerations) }}
  {{- /* Or a pod that is replaced on a tainted node could never lift the taint. A rule's can have any key. */}}
  {{- if $rights.nfd }}
    {{- $tolerations = append $tolerations (dict "operator" "Exists") }}
  {{- else }}
    {{- range $rights.taintKeys }}{{ $tolerations = append $tolerations (dict "key" . "operator" "Exists") }}{{ end }}
  {{- end }}
{{- end }}
{{- $security := deepCopy (.Values.securityContext | default dict) }}
{{- if or .Values.nvidia.enabled (.Values.kernelLog).enabled }}
  {{- /* Kubernetes refuses a privileged container that forbids escalation, and ignores the other two. */}}
  {{- $security = set (omit $security "allowPrivilegeEscalation" "capabilities" "seccompProfile") "privileged" true }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "whorl.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "whorl.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "whorl.selector" . | nindent 6 }}
  updateStrategy: {{- include "whorl.updateStrategy" . | nindent 4 }}
  template:
    metadata:
      labels: {{- merge (include "whorl.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (include "whorl.config" . | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "whorl.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ $rights.any }}
      # Declare no ports: here they would be host ports, and block a surge.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # The pause process then reaps whatever a plugin leaves behind.
      shareProcessNamespace: true
      # Longer than a daemon's default stop_timeout.
      terminationGracePeriodSeconds: 45
      {{- range $key := list "imagePullSecrets" "priorityClassName" "nodeSelector" "affinity" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: whorl
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toYaml | trimAll "\"") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [whorl, agent, -config, /etc/whorl.d, -root, /host]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- if .Values.seamlessUpgrades.enabled }}
            - name: WHORL_SEAMLESS_UPGRADES
              value: "true"
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # The probes name no config: an upgrade changes it under the old pod too.
          startupProbe:
            exec: {command: [whorl, health]}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            exec: {command: [whorl, health]}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            exec: {command: [whorl, health]}
            periodSeconds: 30
            timeoutSeconds: 10
          securityContext: {{- toYaml $security | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/whorl.d, readOnly: true}
            - {name: state, mountPath: /var/lib/whorl}
            - {name: run, mountPath: /run/whorl}
            - {name: tmp, mountPath: /tmp}
            {{- if (.Values.metrics).enabled }}
            - {name: metrics-token, mountPath: /etc/whorl-metrics, readOnly: true}
            {{- end }}
            {{- range $path, $mount := $mounts }}
            - name: {{ include "whorl.volumeName" $path }}
              mountPath: {{ print "/host" $path | quote }}
              readOnly: true
              {{- if $mount.follow }}
              mountPropagation: HostToContainer
              {{- else if semverCompare ">=1.31-0" $.Capabilities.KubeVersion.Version }}
              recursiveReadOnly: IfPossible
              {{- end }}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "whorl.name" . }}}
        - name: state
          hostPath: {path: {{ quote .Values.stateDir }}, type: DirectoryOrCreate}
        - name: run
          hostPath: {path: {{ quote .Values.runDir }}, type: DirectoryOrCreate}
        - name: tmp
          emptyDir: {}
        {{- if (.Values.metrics).enabled }}
        - name: metrics-token
          secret:
            secretName: {{ required "metrics.enabled opens a port on every node: set metrics.tokenSecret to a Secret with the key \"token\"" .Values.metrics.tokenSecret | quote }}
            items: [{key: token, path: token}]
        {{- end }}
        {{- range $path, $mount := $mounts }}
        - name: {{ include "whorl.volumeName" $path }}
          hostPath: {path: {{ $mount.from | default $path | quote }}, type: {{ $mount.type }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
