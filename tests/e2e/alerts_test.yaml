# For `promtool test rules`: every alert is quiet while all is well, and fires when it is not.
rule_files: [../../manifests/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'nicdra_ready{instance="a"}', values: 1x90 0x90}
      - {series: 'nicdra_call_errors_total{instance="a",call="prepare"}', values: 0x30 1x60 2+1x90}
      - {series: 'nicdra_device_healthy{instance="a",namespace="n",pod="p",device="d"}', values: 1x90 0x90}
      - {series: 'nicdra_devices{instance="a",state="unhealthy"}', values: 0x90 4x90}
      - {series: 'nicdra_claims{instance="a",state="unreadable"}', values: 0x90 1x90}
      - {series: 'nicdra_claims{instance="a",state="prepared"}', values: 0x30 1x10 0x50 1x90}
      - {series: 'nicdra_config_ok{instance="a"}', values: 1x90 0x90}
      - {series: 'nicdra_api_requests_total{instance="a",code="200"}', values: 0+1x180}
      - {series: 'nicdra_api_requests_total{instance="a",code="403"}', values: 0x90 1+1x90}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[90m])
        eval_time: 90m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 170m
        exp_samples:
          - {labels: '{alertname="NicdraNotReady"}', value: 1}
          - {labels: '{alertname="NicdraCallsFailing"}', value: 1}
          - {labels: '{alertname="NicdraClaimedDeviceUnhealthy"}', value: 1}
          - {labels: '{alertname="NicdraDevicesUnhealthy"}', value: 1}
          - {labels: '{alertname="NicdraRecordUnreadable"}', value: 1}
          - {labels: '{alertname="NicdraClaimNeverAttached"}', value: 1}
          - {labels: '{alertname="NicdraConfigRefused"}', value: 1}
          - {labels: '{alertname="NicdraApiRequestsFailing"}', value: 1}
    alert_rule_test:
      - alertname: NicdraClaimedDeviceUnhealthy
        eval_time: 100m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, namespace: n, pod: p, device: d}
            exp_annotations: {summary: Pod n/p has the unhealthy NIC d.}
