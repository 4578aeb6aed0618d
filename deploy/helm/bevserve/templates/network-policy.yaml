{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "bevserve.metadata" (dict "root" .) }}
spec:
  podSelector:
    matchLabels: {{- include "bevserve.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress] # the server calls nobody
  ingress:
    {{- /* An empty `from` would admit everyone. */}}
    {{- range $port, $peers := dict "grpc" .Values.networkPolicy.clients "metrics" .Values.networkPolicy.scrapers }}
    {{- if $peers }}
    - from: {{ toJson $peers }}
      ports: [{port: {{ $port }}}]
    {{- end }}
    {{- end }}
{{- end }}
