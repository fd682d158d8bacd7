# Prometheus rules. For the Prometheus Operator, this file is the spec of a PrometheusRule.
groups:
  - name: nicdra
    rules:
      - alert: NicdraNotReady
        expr: nicdra_ready == 0 or up{job="nicdra"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: New pods on {{ $labels.instance }} cannot get NICs; see /readyz and the log.
      - alert: NicdraCallsFailing
        expr: increase(nicdra_call_errors_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Claims keep failing to {{ $labels.call }} on {{ $labels.instance }}; see the pods' events.
      - alert: NicdraClaimedDeviceUnhealthy
        expr: nicdra_device_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pod {{ $labels.namespace }}/{{ $labels.pod }} has the unhealthy NIC {{ $labels.device }}.
      - alert: NicdraDevicesUnhealthy
        expr: nicdra_devices{state="unhealthy"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} NICs on {{ $labels.instance }} are unhealthy; see `nicdra status`."
      - alert: NicdraDevicesMissing
        expr: nicdra_group_devices_missing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Group {{ $labels.group }} on {{ $labels.instance }} lacks {{ $value }} of its NICs.
      - alert: NicdraPortErrors
        expr: 60 * sum without (counter) (rate(nicdra_port_errors_total[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} keeps counting errors; check its cable."
      - alert: NicdraPortCounterStuck
        expr: >-
          nicdra_port_errors_total{counter=~"symbol_error|port_rcv_errors"} == 65535
          or nicdra_port_errors_total{counter="link_error_recovery"} == 255
          or nicdra_port_errors_total{counter=~"local_link_integrity_errors|excessive_buffer_overrun_errors"} == 15
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.counter }} of {{ $labels.device }} on {{ $labels.instance }} is full; clear it."
      - alert: NicdraPortFlapping
        expr: max without (counter) (increase(nicdra_port_link_losses_total[15m])) > 3.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} keeps losing its link."
      # A busy fabric marks packets and waits by design, so this counts only the packets that were lost.
      - alert: NicdraPortCongested
        expr: >-
          sum without (counter)
          (rate(nicdra_port_congestion_total{counter=~"port_xmit_discards|rx_missed_errors|out_of_buffer"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.instance }} keeps dropping packets for want of room."
      - alert: NicdraPoolNearlyFull
        expr: >-
          sum by (pool) (nicdra_pool_addresses_used{scope="cluster"})
          / max by (pool) (nicdra_pool_addresses{scope="cluster"}) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The address pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full.
      - alert: NicdraNodeLacksPiece
        expr: nicdra_pool_piece_held == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no piece of the pool {{ $labels.pool }}; the log says why."
      - alert: NicdraRecordUnreadable
        expr: nicdra_claims{state="unreadable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A record on {{ $labels.instance }} holds devices back; see `nicdra claims`.
      - alert: NicdraClaimNeverAttached
        expr: nicdra_claims{state="prepared"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No container has a claim's NICs on {{ $labels.instance }}; is CDI on in the runtime?
      - alert: NicdraConfigRefused
        expr: nicdra_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on its last good config; the log has the line at fault."
      - alert: NicdraApiRequestsFailing
        expr: sum by (instance) (rate(nicdra_api_requests_total{code=~"none|401|403|429|5.."}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The slices of {{ $labels.instance }} may be out of date, as API requests keep failing.
