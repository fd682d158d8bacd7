# The example driver's identity, and all that it may do.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: minimal-driver
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: minimal-driver
rules:
  # Publish the devices, and repair the slice when it changes.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, update, delete]
  # Read a claim's allocation at prepare.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  # The Node owns the slice, which therefore goes when the Node does.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: minimal-driver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: minimal-driver
subjects:
  - kind: ServiceAccount
    name: minimal-driver
    namespace: kube-system
