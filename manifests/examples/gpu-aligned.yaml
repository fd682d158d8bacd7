# A GPU and an RDMA NIC under the same PCIe root, as GPUDirect RDMA wants them. Replace
# gpu.example.com with your GPU driver's class. That driver must publish the standard attribute
# resource.kubernetes.io/pcieRoot: a device without it never matches.
#
# Node config: none.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: gpu-aligned
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
        - name: nic
          exactly:
            deviceClassName: rdma.nic.dra
      constraints:
        - requests: [gpu, nic]
          matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: v1
kind: Pod
metadata:
  name: gpu-aligned
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: gpu-aligned
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          env | grep ^NICDRA_
          trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
