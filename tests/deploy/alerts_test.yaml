# For `promtool test rules`. All is well for 20 minutes, and then everything goes wrong.
rule_files: [../../deploy/helm/bevserve/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: bevserve_frame_duration_seconds_count{job="bevserve",namespace="n",model="m"}
        values: 0+100x40
      - series: bevserve_frame_duration_seconds_bucket{job="bevserve",namespace="n",model="m",le="0.1"}
        values: 0+99x20 2000+20x19
      - series: bevserve_calls_total{job="bevserve",namespace="n",code="OK"}
        values: 0+100x40
      - series: bevserve_calls_total{job="bevserve",namespace="n",code="RESOURCE_EXHAUSTED"}
        values: 0+0x20 5+5x19
      - series: bevserve_frames_total{job="bevserve",namespace="live",code="OK"}
        values: 0+100x40
      - series: bevserve_frames_total{job="bevserve",namespace="live",code="ABORTED"}
        values: 0+0x20 5+5x19
      - series: bevserve_cpu_fallback{job="bevserve",pod="p"}
        values: 0+0x20 1+0x19
      - series: bevserve_last_model_reload_failed{job="bevserve",pod="p"}
        values: 0+0x20 1+0x19
      - series: bevserve_start_time_seconds{job="bevserve",pod="p"}
        values: 1+0x10 2+0x15 3+0x13
      - series: up{job="bevserve",pod="p"}
        values: 1+0x20 0+0x19
    promql_expr_test:
      - expr: ALERTS
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 39m
        exp_samples:
          - {labels: '{alertname="BevserveLatencyBudgetBurning"}', value: 1}
          - {labels: '{alertname="BevserveShedding"}', value: 2}
          - {labels: '{alertname="BevserveOnTheCpu"}', value: 1}
          - {labels: '{alertname="BevserveReloadFailed"}', value: 1}
          - {labels: '{alertname="BevserveRestarting"}', value: 1}
          - {labels: '{alertname="BevserveDown"}', value: 1}
