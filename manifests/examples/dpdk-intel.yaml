# DPDK on an Intel VF. nicdra binds it to vfio-pci for as long as the claim lasts, and the container
# gets its IOMMU group. The node needs an IOMMU and the vfio-pci module.
#
# This pod only shows what it was given. A real one adds huge pages, and runs a command such as
# `dpdk-testpmd -a $NICDRA_NET_NIC_0_PCI_ADDRESS`.
#
# Node config: only an administrator can permit vfio. Add pfNames to narrow the group.
#   groups:
#     - name: dpdk
#       select: {types: [vf], vendors: ["8086"]}
#       allow: {vfio: true}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dpdk-intel
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: vf.nic.dra
            selectors:
              - cel:
                  expression: >-
                    "group" in device.attributes["nic.dra"] &&
                    device.attributes["nic.dra"].group == "dpdk"
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              attach: vfio
---
apiVersion: v1
kind: Pod
metadata:
  name: dpdk-intel
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: dpdk-intel
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          echo "$NICDRA_NET_NIC_0_PCI_ADDRESS"; ls /dev/vfio
          trap exit TERM; sleep inf & wait
      securityContext:
        capabilities:
          add: [IPC_LOCK]
      resources:
        claims:
          - name: net
