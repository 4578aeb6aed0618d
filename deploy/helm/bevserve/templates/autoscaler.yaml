{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if not (or .laneUse .queueWaitSeconds) }}
{{- fail "autoscaling needs laneUse or queueWaitSeconds" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
{{ include "bevserve.metadata" (dict "root" $) }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "bevserve.name" $ }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- range $metric, $target := dict "bevserve_lane_use" .laneUse "bevserve_queue_wait_seconds" .queueWaitSeconds }}
    {{- if $target }}
    - type: Pods
      pods:
        metric: {name: {{ $metric }}}
        target: {type: AverageValue, averageValue: {{ mulf $target 1000 | int }}m}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}
