# Replays the logs under /data/logs in eight shards, against the chart's release named bevserve. Each
# pod takes every eighth log, and one that is killed resumes where it stopped. A pod fails if any of
# its logs does, and its last lines say which and why. Change the image, the claim and the model.
# If the server asks for a token, add --token-file, with --tls-ca or else --cleartext-token.
apiVersion: batch/v1
kind: Job
metadata:
  name: replay
spec:
  completionMode: Indexed
  completions: 8  # also in --shard
  parallelism: 8
  backoffLimitPerIndex: 3
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: replay
          image: bevserve-tools:0.1.0  # docker/Dockerfile's target `tools`
          args:
            - replay
            - /data/logs
            - --out=/data/results
            - --model=surround
            - --shard=$(SHARD)/8
            - --target=dns:///bevserve-headless:50051
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: index, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: logs}  # ReadWriteMany, for pods on several nodes
        - name: index
          emptyDir: {}
