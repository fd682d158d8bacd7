{{- if .Values.purge }}
{{- $paths := .Values.paths }}
{{- $folders := dict "plugins" (print $paths.kubelet "/plugins") "registry" (print $paths.kubelet "/plugins_registry") "pod-resources" (print $paths.kubelet "/pod-resources") "cdi" $paths.cdi "sysfs" $paths.sysfs }}
{{- with $paths.hook }}{{ $folders = set $folders "hook" . }}{{ end -}}
# It has the daemons' name, so that on each node its pod starts once the daemon has ended. A pod is
# ready when its node is clean.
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
  minReadySeconds: 0
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  template:
    {{- include "nicdra.podMetadata" . | nindent 4 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      {{- include "nicdra.placement" . | nindent 6 }}
      initContainers:
        - name: purge
          {{- include "nicdra.image" . | nindent 10 }}
          args: [release, --purge{{ if eq (toString .Values.purge) "force" }}, --force{{ end }}]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NICDRA_DRIVER_NAME, value: {{ quote .Values.driverName }}}
            - {name: NICDRA_KUBELET_DIR, value: {{ quote $paths.kubelet }}}
            - {name: NICDRA_CDI_DIR, value: {{ quote $paths.cdi }}}
            - {name: NICDRA_SYSFS_ROOT, value: {{ quote $paths.sysfs }}}
            {{- with $paths.hook }}
            - {name: NICDRA_HOOK_DIR, value: {{ quote . }}}
            {{- end }}
            {{- with include "nicdra.env" . }}{{ trim . | nindent 12 }}{{ end }}
          {{- include "nicdra.securityContext" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- range $name, $path := $folders }}
            - {name: {{ $name }}, mountPath: {{ quote $path }}}
            {{- end }}
      containers:
        - name: idle
          {{- include "nicdra.image" . | nindent 10 }}
          command: [nicdra-guard, --idle]
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        {{- range $name, $path := $folders }}
        - {name: {{ $name }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
