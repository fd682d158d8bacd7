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
          summary: "{{ $value }} NICs on {{ $labels.instance }} are unhealthy; see `nicdra list`."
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
