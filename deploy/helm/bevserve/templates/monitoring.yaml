{{- $m := .Values.monitoring }}
{{- if $m.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "bevserve.metadata" (dict "root" . "labels" $m.labels) }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "bevserve.selector" . | nindent 6 }}
  endpoints:
    - {port: metrics, interval: 15s}
{{- end }}
{{- if $m.prometheusRule }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "bevserve.metadata" (dict "root" . "labels" $m.labels) }}
spec:
  {{- /* Each release alerts on its own pods, against its own budget. */}}
  {{- $own := printf `job="bevserve",namespace="%s",service="%s-headless"` .Release.Namespace (include "bevserve.name" .) }}
  {{- .Files.Get "files/alerts.yaml" | replace `job="bevserve"` $own | replace `le="0.1"` (printf `le="%v"` $m.latencyBudgetSeconds) | nindent 2 }}
{{- end }}
{{- if $m.dashboards }}
---
apiVersion: v1
kind: ConfigMap
{{ include "bevserve.metadata" (dict "root" . "suffix" "-dashboards" "labels" (dict "grafana_dashboard" "1")) }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  bevserve-{{ base $path }}: {{ $.Files.Get $path | quote }}
  {{- end }}
{{- end }}
