{{- define "nicdra.selector" -}}
app.kubernetes.io/name: nicdra
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* "true" if the cluster's release is at least the given one: (list . "1.33") */}}
{{- define "nicdra.since" -}}
{{ if semverCompare (printf ">=%s.0-0" (last .)) (first .).Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{/* The version that Kubernetes itself uses on each release, and which is therefore on. */}}
{{- define "nicdra.resourceApi" -}}
resource.k8s.io/
{{- if include "nicdra.since" (list . "1.34") }}v1
{{- else if include "nicdra.since" (list . "1.32") }}v1beta1
{{- else if include "nicdra.since" (list . "1.31") }}v1alpha3
{{- else }}v1alpha2
{{- end }}
{{- end }}

{{- define "nicdra.image" -}}
{{- with .Values.image -}}
image: {{ print .repository (ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest) (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* What the daemon's pod and the guard's have in common. */}}
{{- define "nicdra.placement" -}}
hostNetwork: true
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "nicdra.env" -}}
{{- range $name, $value := .Values.env }}
- name: {{ quote $name }}
  value: {{ quote $value }}
{{- end }}
{{- end }}

{{/* "true" if a group uses LLDP, and that source of it is on: (list . "listen") */}}
{{- define "nicdra.lldp" -}}
{{- $values := (first .).Values }}
{{- $used := false }}
{{- range ($values.nodeConfig).groups }}
{{- $used = or $used .lldp (.expect).switch }}
{{- end }}
{{- if and $used (not $values.purge) (dig (last .) true ($values.lldp | default dict)) }}true{{ end }}
{{- end }}

{{/* These two are the same for the daemon and for the pod that purges its node. */}}
{{- define "nicdra.podMetadata" -}}
metadata:
  labels:
    {{- merge (include "nicdra.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 4 }}
  {{- $scc := ternary (dict "openshift.io/required-scc" "privileged") dict (not (not .Values.openshift)) }}
  {{- with merge dict (.Values.podAnnotations | default dict) $scc }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "nicdra.securityContext" -}}
securityContext:
  runAsUser: 0
  readOnlyRootFilesystem: true
  {{- if .Values.privileged }}
  privileged: true
  {{- else }}
  capabilities:
    drop: [ALL]
    add:
      - NET_ADMIN # change links and VFs
      - SYS_ADMIN # enter and unpin pods' network namespaces; mount a private sysfs and procfs
      - SYS_PTRACE # read /proc/PID/ns
      {{- if include "nicdra.lldp" (list . "listen") }}
      - NET_RAW # hear LLDP
      {{- end }}
      {{- if include "nicdra.lldp" (list . "lldpd") }}
      - SYS_CHROOT # run the node's lldpcli
      - DAC_OVERRIDE # which, like its socket, belongs to lldpd's user
      {{- end }}
      {{- if lt (int .Values.httpPort) 1024 }}
      - NET_BIND_SERVICE
      {{- end }}
  seccompProfile: {type: RuntimeDefault}
  # The runtimes' own profiles forbid writes to /sys and a look at other processes.
  appArmorProfile: {type: Unconfined}
  seLinuxOptions: {type: spc_t}
  {{- end }}
{{- end }}
