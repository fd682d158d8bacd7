# A pod with any one GPU, and the rail beside it. See docs/ai-cluster.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.example.com}
        - name: rail
          exactly: {deviceClassName: rail.nic.dra}
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: one-gpu
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: one-gpu
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "trap exit TERM; sleep inf & wait"]
      resources:
        claims:
          - name: net
