{{- if not .Values.purge }}
{{- $paths := .Values.paths }}
{{- $overlap := and .Values.update.overlap (include "nicdra.since" (list . "1.33")) }}
{{- $plugin := printf "%s/plugins/%s" $paths.kubelet .Values.driverName }}
{{- include "nicdra.checkSocketPath" (list . $overlap) }}
{{- include "nicdra.checkOdp" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nicdra.selector" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nicdra.selector" . | nindent 6 }}
  # While two daemons share the HTTP port, either may answer a probe. This spans several probes.
  minReadySeconds: {{ .Values.update.minReadySeconds }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ if $overlap }}{{ .Values.update.nodes }}{{ else }}0{{ end }}
      maxUnavailable: {{ if $overlap }}0{{ else }}{{ .Values.update.nodes }}{{ end }}
  template:
    {{- include "nicdra.podMetadata" . | nindent 4 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- include "nicdra.placement" . | nindent 6 }}
      hostPID: true # to see whether a process is still in a pod's network namespace
      terminationGracePeriodSeconds: 60 # a prepare that is under way gets its 45
      containers:
        - name: nicdra
          {{- include "nicdra.image" . | nindent 10 }}
          args: [run]
          # Variables and not flags, so that `kubectl exec ... -- nicdra claims` has the same settings.
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            {{- if $overlap }}
            - name: NICDRA_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- end }}
            # No `ports` entry goes with this: it would become a hostPort, and keep a second pod off the node.
            - {name: NICDRA_HTTP_ADDRESS, value: "[$(NODE_ADDRESS)]:{{ .Values.httpPort }}"}
            - {name: NICDRA_CONFIG, value: /etc/nicdra/config.yaml}
            - {name: NICDRA_DRIVER_NAME, value: {{ quote .Values.driverName }}}
            - {name: NICDRA_LOG_LEVEL, value: {{ .Values.logLevel }}}
            - {name: NICDRA_LOG_FORMAT, value: {{ .Values.logFormat }}}
            - {name: NICDRA_KUBELET_DIR, value: {{ quote $paths.kubelet }}}
            - {name: NICDRA_CDI_DIR, value: {{ quote $paths.cdi }}}
            - {name: NICDRA_DEVINFO_DIR, value: {{ quote $paths.devinfo }}}
            - {name: NICDRA_SYSFS_ROOT, value: {{ quote $paths.sysfs }}}
            - {name: NICDRA_DEV_ROOT, value: {{ quote $paths.dev }}}
            {{- with $paths.hook }}
            - {name: NICDRA_HOOK_DIR, value: {{ quote . }}}
            {{- end }}
            {{- if include "nicdra.lldp" (list . "lldpd") }}
            - {name: NICDRA_LLDPD_ROOT, value: /proc/1/root}
            {{- end }}
            {{- with include "nicdra.env" . }}{{ trim . | nindent 12 }}{{ end }}
          startupProbe:
            httpGet: {path: /healthz, port: {{ .Values.httpPort }}}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150 # creating VFs can take minutes
          livenessProbe:
            httpGet: {path: /healthz, port: {{ .Values.httpPort }}}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ .Values.httpPort }}}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 1
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "nicdra.securityContext" . | nindent 10 }}
          terminationMessagePath: /termination-log # not in the node's /dev
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nicdra, readOnly: true}
            # The hook pins namespaces here. Removing a pin's file unmounts it on the node too, so mounts
            # need only travel inwards, which takes no privileged container.
            - {name: plugin, mountPath: {{ quote $plugin }}, mountPropagation: HostToContainer}
            - {name: registry, mountPath: {{ print $paths.kubelet "/plugins_registry" | quote }}}
            - {name: pod-resources, mountPath: {{ print $paths.kubelet "/pod-resources" | quote }}, readOnly: true}
            - {name: cdi, mountPath: {{ quote $paths.cdi }}}
            - {name: devinfo, mountPath: {{ quote $paths.devinfo }}}
            - {name: sysfs, mountPath: {{ quote $paths.sysfs }}}
            - {name: dev, mountPath: {{ quote $paths.dev }}, readOnly: true}
            {{- with $paths.hook }}
            - {name: hook, mountPath: {{ quote . }}}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        - {name: plugin, hostPath: {path: {{ quote $plugin }}, type: DirectoryOrCreate}}
        - {name: registry, hostPath: {path: {{ print $paths.kubelet "/plugins_registry" | quote }}, type: Directory}}
        - {name: pod-resources, hostPath: {path: {{ print $paths.kubelet "/pod-resources" | quote }}, type: Directory}}
        - {name: cdi, hostPath: {path: {{ quote $paths.cdi }}, type: DirectoryOrCreate}}
        - {name: devinfo, hostPath: {path: {{ quote $paths.devinfo }}, type: DirectoryOrCreate}}
        - {name: sysfs, hostPath: {path: {{ quote $paths.sysfs }}, type: Directory}}
        - {name: dev, hostPath: {path: {{ quote $paths.dev }}, type: Directory}}
        {{- with $paths.hook }}
        - {name: hook, hostPath: {path: {{ quote . }}, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
