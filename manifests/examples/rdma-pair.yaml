# RDMA between two pods, over RoCE VFs on one Ethernet segment. `kubectl logs rdma-client` shows the
# result. Replace the image with one that has sh, sed and ibv_rc_pingpong (Debian: ibverbs-utils).
#
# A RoCE address is a GID, whose index depends on the pod's addresses. Read it from device.json.
#
# Node config: none.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rdma-server
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: rdma-vf.nic.dra
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              interface: {name: net1, addresses: [192.0.2.1/24]}
---
apiVersion: v1
kind: Pod
metadata:
  name: rdma-server
spec:
  restartPolicy: Never
  resourceClaims:
    - name: net
      resourceClaimTemplateName: rdma-server
  containers:
    - name: main
      image: registry.example.com/ibverbs-utils
      command:
        - sh
        - -c
        - |
          gid=$(sed -n 's/.*"gidIndex": *\([0-9]*\).*/\1/p' /run/nicdra/net/nic-0/device.json)
          ibv_rc_pingpong -d "$NICDRA_NET_NIC_0_RDMA_DEVICE" -g "$gid" -n 100
      securityContext:
        capabilities:
          add: [IPC_LOCK]  # RDMA pins its buffers. For a user other than root, see rdma.memlock.
      resources:
        claims:
          - name: net
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rdma-client
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: rdma-vf.nic.dra
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              interface: {name: net1, addresses: [192.0.2.2/24]}
---
apiVersion: v1
kind: Pod
metadata:
  name: rdma-client
spec:
  restartPolicy: Never
  resourceClaims:
    - name: net
      resourceClaimTemplateName: rdma-client
  containers:
    - name: main
      image: registry.example.com/ibverbs-utils
      command:
        - sh
        - -c
        - |
          gid=$(sed -n 's/.*"gidIndex": *\([0-9]*\).*/\1/p' /run/nicdra/net/nic-0/device.json)
          until ibv_rc_pingpong -d "$NICDRA_NET_NIC_0_RDMA_DEVICE" -g "$gid" -n 100 192.0.2.1; do
            sleep 1
          done
      securityContext:
        capabilities:
          add: [IPC_LOCK]  # RDMA pins its buffers. For a user other than root, see rdma.memlock.
      resources:
        claims:
          - name: net
