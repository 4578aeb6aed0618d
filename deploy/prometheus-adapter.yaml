# Values for the prometheus-adapter chart. They give the autoscaler its two metrics.
rules:
  custom:
    - seriesQuery: bevserve_lane_busy_seconds_total{namespace!="",pod!=""}
      resources: &by-pod
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^.*$, as: bevserve_lane_use}
      metricsQuery: avg by (<<.GroupBy>>) (rate(<<.Series>>{<<.LabelMatchers>>}[2m]))
    - seriesQuery: bevserve_stage_duration_seconds_sum{namespace!="",pod!=""}
      resources: *by-pod
      name: {matches: ^.*$, as: bevserve_queue_wait_seconds}
      # An idle pod must give 0, rather than 0 / 0.
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(<<.Series>>{stage="queue",<<.LabelMatchers>>}[2m]))
        / clamp_min(sum by (<<.GroupBy>>)
        (rate(bevserve_stage_duration_seconds_count{stage="queue",<<.LabelMatchers>>}[2m])), 0.001)
