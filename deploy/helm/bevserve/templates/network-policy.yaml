{{- $v := .Values }}
{{- if $v.networkPolicy.enabled }}
{{- $collectors := compact (list $v.tracing.endpoint) }}
{{- range $v.env }}
{{- if regexMatch "OTLP_(TRACES_)?ENDPOINT$" .name }}
{{- $collectors = append $collectors (default "http://unknown:4318" .value) }}
{{- end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "bevserve.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels: {{- include "bevserve.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- /* An empty `from` would admit everyone. */}}
    {{- range $port, $peers := dict "grpc" $v.networkPolicy.clients "metrics" $v.networkPolicy.scrapers }}
    {{- if $peers }}
    - from: {{ toJson $peers }}
      ports: [{port: {{ $port }}}]
    {{- end }}
    {{- end }}
  egress:
    {{- if $collectors }}
    # A policy sees a Service's target port, so OTLP's usual one is open beside the address's own.
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
        - {port: 4318, protocol: TCP}
        {{- range $collectors }}
        {{- $port := regexFind ":[0-9]+(/|$)" . | trimAll ":/" }}
        - {port: {{ default (ternary 443 80 (hasPrefix "https:" .)) $port }}, protocol: TCP}
        {{- end }}
    {{- end }}
    {{- range $v.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
