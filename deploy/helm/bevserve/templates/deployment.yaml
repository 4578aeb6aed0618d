{{- $v := .Values }}
{{- if and $v.tls.clientCaSecretName (not $v.tls.secretName) }}
{{- fail "tls.clientCaSecretName needs tls.secretName" }}
{{- end }}
{{- $secrets := dict "tls" $v.tls.secretName "client-ca" $v.tls.clientCaSecretName "tokens" $v.tokenSecretName }}
{{- $resources := deepCopy $v.resources }}
{{- if $v.gpus }}
{{- $resources = merge $resources (dict "limits" (dict $v.gpuResource $v.gpus)) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "bevserve.metadata" (dict "root" .) }}
spec:
  {{- if not $v.autoscaling.enabled }}
  replicas: {{ $v.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {{ toJson $v.rollingUpdate }}
  selector:
    matchLabels: {{- include "bevserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "bevserve.selector" . | nindent 8 }}
      annotations:
        checksum/models: {{ list (ternary list $v.models $v.reloadModels) $v.modelRevision | toJson | sha256sum }}
    spec:
      automountServiceAccountToken: false
      # A Service called bevserve would otherwise put BEVSERVE_ variables in the environment.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $v.shutdown.delaySeconds $v.shutdown.graceSeconds 5 }}
      {{- with $v.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson $v.image.pullSecrets }}
      nodeSelector: {{ toJson $v.nodeSelector }}
      affinity: {{ toJson $v.affinity }}
      tolerations: {{ toJson $v.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: bevserve
          image: {{ printf "%s:%s" $v.image.repository (default .Chart.AppVersion $v.image.tag) | quote }}
          imagePullPolicy: {{ $v.image.pullPolicy }}
          args:
            - --listen=0.0.0.0:50051
            - --metrics-listen=0.0.0.0:9464
            - --log-format=json
            - --backend={{ if $v.gpus }}cuda{{ else }}cpu{{ end }}
            - --gpus=all
            - --grace-seconds={{ $v.shutdown.graceSeconds }}
            - --max-connection-age-seconds={{ $v.maxConnectionAgeSeconds }}
            {{- if $v.models }}
            - --config=/etc/bevserve/config/models.yaml
            {{- if $v.reloadModels }}
            - --watch-config-seconds=5
            {{- end }}
            {{- end }}
            {{- with $v.tracing.endpoint }}
            - {{ printf "--otlp-endpoint=%s" . | quote }}
            {{- end }}
            {{- if ne (float64 $v.tracing.ratio) 1.0 }}
            - --trace-ratio={{ $v.tracing.ratio }}
            {{- end }}
            {{- if $v.tls.secretName }}
            - --tls-cert=/etc/bevserve/tls/tls.crt
            - --tls-key=/etc/bevserve/tls/tls.key
            {{- end }}
            {{- if $v.tls.clientCaSecretName }}
            - --tls-client-ca=/etc/bevserve/client-ca/ca.crt
            {{- end }}
            {{- if $v.tokenSecretName }}
            - --token-file=/etc/bevserve/tokens/tokens
            {{- end }}
            {{- range $v.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with $v.env }}
          env: {{ toJson . }}
          {{- end }}
          {{- with $v.envFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Over HTTP, since the kubelet's gRPC probes cannot use TLS.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: {{ div $v.startupSeconds 2 }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: {{ $v.shutdown.delaySeconds }}}
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole folders: a file that is mounted alone never sees its Secret change.
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $v.models }}
            - {name: config, mountPath: /etc/bevserve/config, readOnly: true}
            {{- end }}
            {{- if $v.modelVolume }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
            {{- range $name, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /etc/bevserve/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $v.models }}
        - {name: config, configMap: {name: {{ include "bevserve.name" . }}}}
        {{- end }}
        {{- with $v.modelVolume }}
        - {{ merge (dict "name" "models") . | toJson }}
        {{- end }}
        {{- range $name, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}}}
        {{- end }}{{ end }}
