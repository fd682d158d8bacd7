{{- if (.Values.podMonitor).enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge dict (.Values.podMonitor.labels | default dict) (include "nicdra.selector" . | fromYaml) | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name # The alerts expect job="nicdra".
  selector:
    matchLabels:
      {{- include "nicdra.selector" . | nindent 6 }}
  podMetricsEndpoints:
    # `port` and `portNumber` match only a port that the pod declares, so the address is made here.
    - honorLabels: true # `namespace`, `pod` and `container` name a device's user, not the daemon.
      {{- with .Values.podMonitor.interval }}
      interval: {{ quote . }}
      {{- end }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: "([^:]+)"
          replacement: "$1:{{ .Values.httpPort }}"
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_ip]
          regex: "(.*:.*)"
          replacement: "[$1]:{{ .Values.httpPort }}"
          targetLabel: __address__
        - sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: instance
{{- end }}
