# For daemons that run on the nodes themselves, with a client certificate of the group (O=) nicdra:hosts.
# Apply rbac.yaml too, or install the chart: the first binding needs its ClusterRole.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nicdra-hosts
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nicdra
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: nicdra:hosts
---
# From Kubernetes 1.36, the associated-node verbs of that role count only for a pod's token.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nicdra-hosts-status
rules:
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/driver]
    resourceNames: [nic.dra]
    verbs: ["arbitrary-node:patch", "arbitrary-node:update"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nicdra-hosts-status
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nicdra-hosts-status
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: nicdra:hosts
