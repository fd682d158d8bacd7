{{- define "nicdra.guardMetadata" -}}
name: {{ .Release.Name }}-guard
annotations:
  helm.sh/hook: {{ if .Values.purge }}pre-upgrade,{{ end }}pre-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- if .Values.uninstallGuard }}
# A pod whose claim no daemon can unprepare never finishes terminating. These objects exist only
# from `helm uninstall` or `purge` on, so the daemon itself needs no right to list claims.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nicdra.guardMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "nicdra.guardMetadata" . | nindent 2 }}
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list]
  {{- if .Values.openshift }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork-v2]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "nicdra.guardMetadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name }}-guard
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-guard
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nicdra.guardMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
    helm.sh/hook-output-log-policy: hook-failed
    {{- if .Values.openshift }}
    openshift.io/required-scc: hostnetwork-v2
    {{- end }}
spec:
  serviceAccountName: {{ .Release.Name }}-guard
  restartPolicy: Never
  {{- include "nicdra.placement" . | nindent 2 }}
  containers:
    - name: guard
      {{- include "nicdra.image" . | nindent 6 }}
      command:
        - nicdra-guard
        - {{ quote .Values.driverName }}
        {{- if .Values.purge }}
        - Nothing was changed. Run the same command again later, or with --no-hooks to skip this check.
        {{- else }}
        # Helm has marked the release as uninstalling by now, and refuses to upgrade it.
        - >-
          Nothing was removed. Uninstall again later, or with --no-hooks to skip this check; or to keep it,
          run `helm rollback {{ .Release.Name }} {{ .Release.Revision }} --namespace {{ .Release.Namespace }}`.
        {{- end }}
      {{- with include "nicdra.env" . }}
      env:
        {{- trim . | nindent 8 }}
      {{- end }}
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        {{- if not .Values.openshift }}{{/* There it must be one of the namespace's, and is filled in. */}}
        runAsUser: 65534
        {{- end }}
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
{{- end }}
