# DPDK on an NVIDIA ConnectX VF. Do not use vfio here: DPDK's mlx5 driver works through the kernel's,
# and needs the VF's link and its uverbs node. That is what a claim gets by default.
#
# This pod only shows what it was given. A real one adds huge pages, and runs a command such as
# `dpdk-testpmd -a $NICDRA_NET_NIC_0_PCI_ADDRESS`.
#
# Node config: none.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: dpdk-mlx5
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel:
                  expression: >-
                    "driver" in device.attributes["nic.dra"] &&
                    device.attributes["nic.dra"].driver == "mlx5_core"
---
apiVersion: v1
kind: Pod
metadata:
  name: dpdk-mlx5
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: dpdk-mlx5
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          echo "$NICDRA_NET_NIC_0_PCI_ADDRESS"; ls /dev/infiniband
          trap exit TERM; sleep inf & wait
      securityContext:
        capabilities:
          add: [IPC_LOCK, NET_RAW]
      resources:
        claims:
          - name: net
