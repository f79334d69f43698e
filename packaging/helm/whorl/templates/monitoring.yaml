{{- $metrics := .Values.metrics | default dict }}
{{- $labels := include "whorl.labels" . | fromYaml }}
{{- if $metrics.enabled }}
---
# It only lists the agents. The pod declares no ports, so the port is a number.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "whorl.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  clusterIP: None
  # An agent that is not ready must stay a target, to show as silent.
  publishNotReadyAddresses: true
  selector: {{- include "whorl.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ include "whorl.metricsPort" . }}}
{{- end }}
{{- if ($metrics.serviceMonitor).enabled }}
{{- if not $metrics.enabled }}{{ fail "metrics.serviceMonitor has nothing to scrape: set metrics.enabled too" }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "whorl.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict) $labels ($metrics.serviceMonitor.labels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "whorl.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      authorization:
        credentials: {name: {{ quote $metrics.tokenSecret }}, key: token}
      relabelings:
        - {action: replace, targetLabel: job, replacement: whorl}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        # A node is then one target during a surge, and its alerts outlast its pod.
        - {action: labeldrop, regex: pod|container}
      {{- with $metrics.serviceMonitor.endpoint }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
{{- end }}
{{- if ($metrics.alerts).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "whorl.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict) $labels ($metrics.alerts.labels | default dict) | toYaml | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if ($metrics.dashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "whorl.name" . }}-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict) $labels ($metrics.dashboard.labels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  whorl.json: {{ .Files.Get "monitoring/dashboard.json" | toJson }}
{{- end }}
