apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Release.Name | quote }}
rules:
  # Publish the node's devices, and repair the slices when they change.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, update, delete]
  # Read a claim's allocation at prepare.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # Report interface names and addresses. Kubernetes 1.36 and later need both rules.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status]
    verbs: [patch, update]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [{{ .Values.driverName | quote }}]
    verbs: ["associated-node:patch", "associated-node:update"]
  # The Node owns the slices, and its labels select parts of the node config.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # Tell of a failed attach and of changes of health, on the pod and on the Node, and count the repeats.
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, patch]
  # Reserve addresses from a pool, and reserve them again if that is undone while they are in use.
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get, list, watch, create, update, delete]
  # A claim's Namespace owns its addresses along with the Node, so that they outlast a Node that is deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name | quote }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Release.Name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
