groups:
  - name: bevserve
    rules:
      # 99% of frames should take no longer than the bucket below. At 14.4 times that allowance, a
      # month's goes in two days. The short window ends the alert soon after the trouble.
      - alert: BevserveLatencyBudgetBurning
        expr: |
          (1 - sum by (namespace, model) (rate(bevserve_frame_duration_seconds_bucket{job="bevserve",le="0.1"}[1h]))
             / sum by (namespace, model) (rate(bevserve_frame_duration_seconds_count{job="bevserve"}[1h]))) > 0.144
          and
          (1 - sum by (namespace, model) (rate(bevserve_frame_duration_seconds_bucket{job="bevserve",le="0.1"}[5m]))
             / sum by (namespace, model) (rate(bevserve_frame_duration_seconds_count{job="bevserve"}[5m]))) > 0.144
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Too many frames of {{ $labels.model }} are slow.
          action: Find the stage that grew on the latency dashboard. If it is queue, add replicas.
      - alert: BevserveShedding
        expr: |
          sum by (namespace) (rate(bevserve_calls_total{job="bevserve",code="RESOURCE_EXHAUSTED"}[5m]))
            / sum by (namespace) (rate(bevserve_calls_total{job="bevserve"}[5m])) > 0.01
          or
          sum by (namespace) (rate(bevserve_frames_total{job="bevserve",code=~"ABORTED|RESOURCE_EXHAUSTED"}[5m]))
            / sum by (namespace) (rate(bevserve_frames_total{job="bevserve"}[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of calls are refused, or of frames dropped.
          action: If the lanes are busy, add replicas. If not, see which memory is at its cap.
      - alert: BevserveOnTheCpu
        expr: bevserve_cpu_fallback{job="bevserve"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} found no GPU, and computes on the CPU."
          action: Check its GPU request, runtime class and driver. Give --backend cpu if this is meant.
      - alert: BevserveReloadFailed
        expr: bevserve_last_model_reload_failed{job="bevserve"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} could not load its new models, and serves the old ones."
          action: Its log says what is wrong with the files. Mend them, since a restart would fail on them too.
      - alert: BevserveRestarting
        expr: changes(bevserve_start_time_seconds{job="bevserve"}[30m]) >= 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} keeps restarting."
          action: Read the end of its previous log. For a GPU fault, look for Xid errors on the node.
      - alert: BevserveDown
        expr: up{job="bevserve"} == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pod }} does not answer."
          action: Read its log. A server that cannot start says why on its last line.
