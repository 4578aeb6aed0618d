image:
  # Where you pushed the image that docker/Dockerfile builds.
  repository: bevserve
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2 # unless autoscaling
# The default needs no spare GPU. With one replica it means a gap: give 1 and 0 instead.
rollingUpdate: {maxSurge: 0, maxUnavailable: 1}

gpus: 1 # for each pod; 0 computes on the CPU
gpuResource: nvidia.com/gpu
runtimeClassName: ""
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
# The memory limit covers the server's default caps, all full at once, with room to spare. Raise it
# with them: docs/server.md#memory has the sum. A CPU limit would throttle decoding.
resources:
  requests: {cpu: "4", memory: 4Gi}
  limits: {memory: 10Gi}

# The entries of models.yaml; with none, the presets are served. A change rolls the pods.
models: []
# A volume's source, such as {persistentVolumeClaim: {claimName: networks}}, mounted at /models.
modelVolume: {}
# Change this to roll the pods after the volume's files have changed.
modelRevision: ""
# Running pods load changes to `models` and to the volume's files, in place of being rolled.
reloadModels: false

tracing:
  endpoint: "" # a collector's OTLP/HTTP address, such as http://otel-collector.monitoring:4318
  ratio: 1 # of the frames whose calls bring no trace context

# More of the server's flags, such as [--lanes=2].
extraArgs: []
# The container's `env` and `envFrom`, such as [{name: CUDA_DEVICE_MAX_CONNECTIONS, value: "8"}] and
# [{configMapRef: {name: settings}}].
env: []
envFrom: []
startupSeconds: 600 # for loading and warming the networks
# Makes clients reconnect, and so find new pods. Streams with history or video, and Triton's clients', go on.
maxConnectionAgeSeconds: 120
shutdown:
  delaySeconds: 10 # serving as usual, while clients' DNS forgets the pod
  graceSeconds: 20 # then finishing what it has accepted

# Names of Secrets. Each is read again as it changes.
tls:
  secretName: "" # with tls.crt and tls.key
  clientCaSecretName: "" # with ca.crt; clients must then have certificates
tokenSecretName: "" # with `tokens`: one a line

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# It lets in only the peers below. It lets out nothing but traces, and the DNS queries for those.
networkPolicy:
  enabled: true
  # NetworkPolicy peers. The default is every pod in this namespace.
  clients: [{podSelector: {}}]
  scrapers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  egress: [] # more NetworkPolicy egress rules, as for a service mesh's sidecar

monitoring:
  labels: {} # whatever your Prometheus selects its monitors and rules by
  serviceMonitor: false
  prometheusRule: false
  latencyBudgetSeconds: 0.1 # 99% of frames should take less: 0.01, 0.02, 0.05, 0.1, 0.2 or 0.5
  dashboards: false # a ConfigMap for Grafana's sidecar

# Needs prometheus-adapter, with the rules in deploy/prometheus-adapter.yaml.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 8
  # Means over the pods. Give null for one to scale on the other alone.
  laneUse: 0.6
  queueWaitSeconds: 0.02
