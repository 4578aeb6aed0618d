# bevserve as a KServe runtime, and one service on it. Call it by the Open Inference Protocol over
# gRPC: see docs/triton-clients.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: bevserve
spec:
  annotations:
    prometheus.kserve.io/port: "9464"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: bevserve, autoSelect: true}
  protocolVersions: [grpc-v2]
  containers:
    - name: kserve-container
      image: bevserve:0.1.0 # where you pushed the `torch` target
      args:
        - --listen=0.0.0.0:9000
        - --metrics-listen=0.0.0.0:9464
        - --log-format=json
        - --backend=cuda
        - --config=/mnt/models/models.yaml
      # The server listens only once its models are warm, so KServe's probe of this port is enough.
      ports:
        - {name: h2c, containerPort: 9000, protocol: TCP}
      resources:
        requests: {cpu: "4", memory: 4Gi}
        limits: {cpu: "16", memory: 10Gi, nvidia.com/gpu: 1}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: rigs
  labels:
    # Without these, KServe or Knative gives it a public route, and the server here asks for no token.
    networking.knative.dev/visibility: cluster-local
    networking.kserve.io/visibility: cluster-local
spec:
  predictor:
    model:
      modelFormat: {name: bevserve}
      protocolVersion: grpc-v2
      storageUri: pvc://networks/ # a folder with models.yaml and its networks
      ports:
        - {name: h2c, containerPort: 9000, protocol: TCP}
