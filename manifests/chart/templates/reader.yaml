# What `nicdra status` and `nicdra why` read. It is bound to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ print .Release.Name "-reader" | quote }}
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
