# One address, for a port-forward or a proxy. It balances connections, not calls.
apiVersion: v1
kind: Service
{{ include "bevserve.metadata" (dict "root" .) }}
spec:
  selector: {{- include "bevserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
---
# Each ready pod's address, for clients that balance their own calls.
apiVersion: v1
kind: Service
{{ include "bevserve.metadata" (dict "root" . "suffix" "-headless") }}
spec:
  clusterIP: None
  selector: {{- include "bevserve.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9464, targetPort: metrics}
