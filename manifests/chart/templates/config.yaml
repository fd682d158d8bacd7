apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
data:
  config.yaml: |
    apiVersion: nic.dra/v1
    kind: NodeConfig
    {{- with omit (.Values.nodeConfig | default dict) "apiVersion" "kind" }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
