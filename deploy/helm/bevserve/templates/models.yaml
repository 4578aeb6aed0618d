{{- if .Values.models }}
apiVersion: v1
kind: ConfigMap
{{ include "bevserve.metadata" (dict "root" .) }}
data:
  models.yaml: {{ dict "models" .Values.models | toYaml | quote }}
{{- end }}
