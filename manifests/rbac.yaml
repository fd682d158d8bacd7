# The daemon's identity, and all that it may do.
apiVersion: v1
kind: Namespace
metadata:
  name: nicdra
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nicdra
  namespace: nicdra
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nicdra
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
    resourceNames: [nic.dra]
    verbs: ["associated-node:patch", "associated-node:update"]
  # The Node owns the slices, and its labels select parts of the node config.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # Tell a pod's owner why its NICs could not be attached, and count the repeats.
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
  name: nicdra
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nicdra
subjects:
  - kind: ServiceAccount
    name: nicdra
    namespace: nicdra
---
# What `nicdra status` and `nicdra why` read. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nicdra-reader
rules:
  - apiGroups: [resource.k8s.io]
    # resourceclasses are Kubernetes 1.30's.
    resources: [resourceslices, resourceclaims, resourceclaimtemplates, deviceclasses, devicetaintrules, resourceclasses]
    verbs: [get, list]
  - apiGroups: [""]
    resources: [nodes, pods, events]
    verbs: [get, list]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses]
    verbs: [get, list]
