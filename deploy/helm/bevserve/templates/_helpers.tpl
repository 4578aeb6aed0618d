{{/* Short enough for a suffix to fit in a Service's name. */}}
{{- define "bevserve.name" -}}
{{- $name := ternary .Release.Name (printf "%s-bevserve" .Release.Name) (contains "bevserve" .Release.Name) -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "bevserve.selector" -}}
app.kubernetes.io/name: bevserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes a dict of `root`, and optionally a `suffix` for the name and more `labels`. */}}
{{- define "bevserve.metadata" -}}
metadata:
  name: {{ include "bevserve.name" .root }}{{ .suffix }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels:
    {{- include "bevserve.selector" .root | nindent 4 }}
    app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
    app.kubernetes.io/managed-by: {{ .root.Release.Service }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
{{- end }}
