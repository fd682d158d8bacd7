{{- $root := . }}
{{- /* A class is for the namespaces that all its reserved groups admit, unless it names its own. */}}
{{- $ofGroups := dict }}
{{- range (.Values.nodeConfig).groups }}
{{- if and .reserved .namespaces }}{{ $_ := set $ofGroups (toString .name) (toStrings .namespaces) }}{{ end }}
{{- end }}
{{- range $name, $class := .Values.classes }}
{{- if and (kindIs "map" $class) (not $.Values.purge) }}
{{- $open := $class.namespaces }}
{{- range $group := ternary list (toStrings ($class.group | default list)) (hasKey $class "namespaces") }}
{{- with $admitted := get $ofGroups $group }}
{{- $open = $open | default $admitted }}
{{- range $open }}{{ if not (has . $admitted) }}{{ $open = without $open . }}{{ end }}{{ end }}
{{- if not $open }}{{ fail (printf "classes.%s: its reserved groups have no namespace in common" $name) }}{{ end }}
{{- end }}
{{- end }}
{{- with $open }}
{{- $full := printf "%s.%s" $name $root.Values.driverName }}
{{- $extended := include "nicdra.since" (list $root "1.34") }}
---
# The scheduler knows nothing of namespaces, so another's claim has to be stopped before it is allocated.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ quote $full }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ toJson . }}}
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE]
        resources: [resourceclaims, resourceclaimtemplates]
      {{- if $extended }}
      # The scheduler sets devices aside for an extended resource before it makes the pod's claim.
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      {{- end }}
  variables:
    - name: spec
      expression: >-
        request.resource.resource == "resourceclaimtemplates" ? dyn(object).spec.spec : dyn(object).spec
    - name: requests
      expression: variables.spec.?devices.?requests.orValue([])
  validations:
    - expression: >-
        variables.spec.?resourceClassName.orValue("") != {{ quote $full }} &&
        variables.requests.all(each,
        ([each, each.?exactly.orValue({})] + each.?firstAvailable.orValue([])).all(choice,
        choice.?deviceClassName.orValue("") != {{ quote $full }}))
      messageExpression: {{ printf "\"the class %s is not open to namespace \" + request.namespace" $full | squote }}
      reason: Forbidden
    {{- if $extended }}
    - expression: >-
        (variables.spec.?containers.orValue([]) + variables.spec.?initContainers.orValue([])).all(container,
        {{ compact (list (print "deviceclass.resource.kubernetes.io/" $full) $class.extendedResourceName) | toJson }}.all(name,
        !(name in container.?resources.?requests.orValue({})) &&
        !(name in container.?resources.?limits.orValue({}))))
      messageExpression: {{ printf "\"the class %s is not open to namespace \" + request.namespace" $full | squote }}
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ quote $full }}
spec:
  policyName: {{ quote $full }}
  validationActions: [Deny]
{{- end }}
{{- end }}
{{- end }}
