apiVersion: 1
providers:
  - name: bevserve
    options: {path: /dashboards}
