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
      - {series: 'nicdra_group_devices_missing{instance="a",group="g"}', values: 0x30 8x2 0x57 1x90}
      - {series: 'nicdra_port_errors_total{instance="a",device="d",counter="rx_errors"}', values: 900+6x180}
      - {series: 'nicdra_port_errors_total{instance="a",device="d",counter="symbol_error"}', values: 255x40 0x50 0+6x90}
      - {series: 'nicdra_port_errors_total{instance="a",device="e",counter="symbol_error"}', values: 65534x90 65535x90}
      - {series: 'nicdra_port_link_losses_total{instance="a",device="d",counter="link_downed"}', values: 0x30 3x60 4+1x90}
      - {series: 'nicdra_port_link_losses_total{instance="a",device="d",counter="carrier_down_count"}', values: 0x30 3x150}
      - {series: 'nicdra_port_congestion_total{instance="a",device="d",counter="np_cnp_sent"}', values: 0+9000x180}
      - {series: 'nicdra_port_congestion_total{instance="a",device="d",counter="out_of_buffer"}', values: 0x90 0+600x90}
      - {series: 'nicdra_pool_addresses{instance="a",pool="p",scope="cluster"}', values: 100x180}
      - {series: 'nicdra_pool_addresses{instance="b",pool="p",scope="cluster"}', values: 100x180}
      - {series: 'nicdra_pool_addresses_used{instance="a",pool="p",scope="cluster"}', values: 50x180}
      - {series: 'nicdra_pool_addresses_used{instance="b",pool="p",scope="cluster"}', values: 40x90 45x90}
      - {series: 'nicdra_pool_addresses{instance="a",pool="rail",scope="node"}', values: 1x180}
      - {series: 'nicdra_pool_addresses_used{instance="a",pool="rail",scope="node"}', values: 1x180}
      - {series: 'nicdra_pool_piece_held{instance="b",pool="rail"}', values: 1x90 0x90}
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
          - {labels: '{alertname="NicdraDevicesMissing"}', value: 1}
          - {labels: '{alertname="NicdraPortErrors"}', value: 1}
          - {labels: '{alertname="NicdraPortCounterStuck"}', value: 1}
          - {labels: '{alertname="NicdraPortFlapping"}', value: 1}
          - {labels: '{alertname="NicdraPortCongested"}', value: 1}
          - {labels: '{alertname="NicdraPoolNearlyFull"}', value: 1}
          - {labels: '{alertname="NicdraNodeLacksPiece"}', value: 1}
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
      - alertname: NicdraPoolNearlyFull
        eval_time: 120m
        exp_alerts:
          - exp_labels: {severity: warning, pool: p}
            exp_annotations: {summary: The address pool p is 95% full.}
