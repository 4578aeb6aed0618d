global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: bevserve
    static_configs:
      - targets: ["bevserve:9464"]
        # Under Kubernetes the operator adds these, and the dashboards and alerts go by them.
        labels: {namespace: compose, pod: bevserve}
