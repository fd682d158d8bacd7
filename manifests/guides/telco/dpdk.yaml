# A pod with a VF on vfio-pci. See docs/telco.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dpdk
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly: {deviceClassName: dpdk.nic.dra}
---
apiVersion: v1
kind: Pod
metadata:
  name: dpdk
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: dpdk
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "trap exit TERM; sleep inf & wait"]
      resources:
        claims:
          - name: net
