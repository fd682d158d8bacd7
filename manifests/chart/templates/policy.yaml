{{- if .Values.admissionPolicy }}
{{- $driver := quote .Values.driverName -}}
# RBAC cannot tell one node's daemon from another's. The token of its pod can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name | quote }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [resource.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [resourceslices, resourceclaims/status]
      - apiGroups: [networking.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [ipaddresses]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE, DELETE]
        resources: [events]
  matchConditions:
    - name: daemon
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: objects
      expression: "[object, oldObject].filter(each, each != null)"
  validations:
    - expression: variables.node != ""
      message: nicdra needs a token that is bound to a pod on a node
      reason: Forbidden
    - expression: >-
        request.resource.resource != "resourceslices" || variables.objects.all(slice,
        slice.?spec.?driver.orValue("") == {{ $driver }} &&
        slice.?spec.?nodeName.orValue("") == variables.node &&
        slice.spec.pool.name == variables.node)
      messageExpression: '"nicdra on " + variables.node + " may write only its own slices"'
      reason: Forbidden
    # A name that is too long for a label is cut to 47 bytes and given a hash; the owner's name is always whole.
    # The garbage collector takes a deleted Node off the owners, and any node may then give the address back,
    # or the piece of a pool.
    - expression: >-
        request.resource.resource != "ipaddresses" || variables.objects.all(address,
        address.metadata.?labels[?"ipaddress.kubernetes.io/managed-by"].orValue("") == {{ $driver }} &&
        (address.spec.parentRef.resource == "resourceclaims" ||
        address.spec.parentRef.resource == "nodes" && (address.spec.parentRef.name == variables.node ||
        request.operation == "DELETE" && "nic.dra/piece" in address.metadata.?annotations.orValue({}))) &&
        address.metadata.?ownerReferences.orValue([]).all(owner,
        owner.kind == "Namespace" || owner.kind == "Node" && owner.name == variables.node) &&
        (request.operation == "DELETE" || (size(variables.node) > 63
        ? address.metadata.?labels[?"nic.dra/node"].orValue("").startsWith(variables.node.substring(0, 47))
        : address.metadata.?labels[?"nic.dra/node"].orValue("") == variables.node)))
      messageExpression: '"nicdra on " + variables.node + " may write only its own addresses"'
      reason: Forbidden
    - expression: >-
        request.resource.resource != "resourceclaims" ||
        object.status.?allocation == oldObject.status.?allocation &&
        object.status.?reservedFor == oldObject.status.?reservedFor &&
        variables.objects.all(claim, claim.status.?devices.orValue([]).all(entry,
        entry.driver == {{ $driver }} && entry.pool == variables.node ||
        variables.objects.all(other, entry in other.status.?devices.orValue([]))))
      messageExpression: '"nicdra on " + variables.node + " may write only the status of its own devices"'
      reason: Forbidden
    - expression: >-
        request.resource.resource != "events" || variables.objects.all(event,
        event.?source.?component.orValue("") == {{ $driver }} &&
        event.?source.?host.orValue("") == variables.node &&
        event.?reportingComponent.orValue("") == {{ $driver }} &&
        event.?reportingInstance.orValue("") == variables.node &&
        (event.?involvedObject.?kind.orValue("") == "Pod" ||
        event.?involvedObject.?kind.orValue("") == "Node" &&
        event.involvedObject.?name.orValue("") == variables.node &&
        event.involvedObject.?uid.orValue("") == variables.node &&
        event.?reason.orValue("") in ["DeviceUnhealthy", "DeviceHealthy", "DevicesMissing", "AttachFailed"]) &&
        event.?type.orValue("") == (event.?reason.orValue("") == "DeviceHealthy" ? "Normal" : "Warning"))
      messageExpression: '"nicdra on " + variables.node + " may write only its own Events, about pods and its Node"'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name | quote }}
spec:
  policyName: {{ .Release.Name | quote }}
  validationActions: [Deny]
{{- end }}
