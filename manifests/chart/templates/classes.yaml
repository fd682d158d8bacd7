{{- define "nicdra.isOneOf" }}{{ if kindIs "string" . }}== {{ quote . }}{{ else }}in {{ toJson . }}{{ end }}{{ end }}
{{- $driver := .Values.driverName }}
{{- $api := include "nicdra.resourceApi" . }}
{{- range $name, $class := .Values.classes }}
{{- if and (kindIs "map" $class) (not $.Values.purge) }}
{{- if and $class.extendedResourceName (not (include "nicdra.since" (list $ "1.34"))) }}
{{- fail (printf "classes.%s.extendedResourceName needs Kubernetes 1.34 or later" $name) }}
{{- end }}
{{- $config := merge (dict "apiVersion" "nic.dra/v1" "kind" "NicConfig") ($class.config | default dict) }}
{{- $not := ternary "" "!" (not (not $class.rdma)) }}
{{- $terms := list }}
---
{{- if include "nicdra.since" (list $ "1.31") }}
{{- $own := printf "device.attributes[%q]" $driver }}
{{- $terms = append $terms (printf "device.driver == %q" $driver) }}
{{- with $class.type }}{{ $terms = append $terms (printf "%s.type == %q" $own .) }}{{ end }}
{{- if hasKey $class "rdma" }}{{ $terms = append $terms (printf "%s%s.rdma" $not $own) }}{{ end }}
{{- with $class.group }}{{ $terms = append $terms (printf "\"group\" in %s && %s.group %s" $own $own (include "nicdra.isOneOf" .)) }}
{{- else }}{{ $terms = append $terms (printf "!(\"reserved\" in %s && %s.reserved == true)" $own $own) }}{{ end }}
apiVersion: {{ $api }}
kind: DeviceClass
metadata:
  name: {{ $name }}.{{ $driver }}
spec:
  selectors:
    - cel:
        expression: >-
          {{- join " &&\n" $terms | nindent 10 }}
  {{- if $class.config }}
  config:
    - opaque:
        driver: {{ quote $driver }}
        parameters:
          {{- toYaml $config | nindent 10 }}
  {{- end }}
  {{- with $class.extendedResourceName }}
  extendedResourceName: {{ quote . }}
  {{- end }}
{{- else }}
{{- with $class.type }}{{ $terms = append $terms (printf "attributes.string[\"type\"] == %q" .) }}{{ end }}
{{- if hasKey $class "rdma" }}{{ $terms = append $terms (printf "%sattributes.bool[\"rdma\"]" $not) }}{{ end }}
{{- with $class.group }}{{ $terms = append $terms (printf "\"group\" in attributes.string && attributes.string[\"group\"] %s" (include "nicdra.isOneOf" .)) }}
{{- else }}{{ $terms = append $terms "!(\"reserved\" in attributes.bool && attributes.bool[\"reserved\"])" }}{{ end }}
apiVersion: {{ $api }}
kind: ResourceClass
metadata:
  name: {{ $name }}.{{ $driver }}
driverName: {{ quote $driver }}
structuredParameters: true
parametersRef:
  apiGroup: resource.k8s.io
  kind: ResourceClassParameters
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
---
apiVersion: {{ $api }}
kind: ResourceClassParameters
metadata:
  name: {{ quote $name }}
  namespace: {{ $.Release.Namespace | quote }}
filters:
  - driverName: {{ quote $driver }}
    namedResources:
      selector: {{ join " && " $terms | quote }}
{{- if $class.config }}
vendorParameters:
  - driverName: {{ quote $driver }}
    parameters:
      {{- toYaml $config | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
