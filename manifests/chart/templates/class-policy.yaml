{{- $root := . }}
{{- /* A class of a reserved group is for that group's namespaces, unless it names its own. */}}
{{- $ofGroups := dict }}
{{- range (.Values.nodeConfig).groups }}
{{- if and .reserved .namespaces }}{{ $_ := set $ofGroups (toString .name) (toStrings .namespaces) }}{{ end }}
{{- end }}
{{- range $name, $class := .Values.classes }}
{{- if and (kindIs "map" $class) (not $.Values.purge) }}
{{- with $class.namespaces | default (get $ofGroups ($class.group | default "")) }}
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
