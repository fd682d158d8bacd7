# A VF on each of eight rails, as the links rail0 to rail7, and in that order in NCCL_IB_HCA.
#
# Each rail has a request of its own. `allocationMode: All` means all that the node publishes, so it
# would accept a node with seven working NICs, and `count: 8` could take two VFs from one rail.
#
# Node config: which PF is cabled to which rail.
#   attributes:
#     - {select: {pfNames: [ens1f0]}, set: {rail: 0}}
#     - {select: {pfNames: [ens1f1]}, set: {rail: 1}}
#     - {select: {pfNames: [ens2f0]}, set: {rail: 2}}
#     - {select: {pfNames: [ens2f1]}, set: {rail: 3}}
#     - {select: {pfNames: [ens3f0]}, set: {rail: 4}}
#     - {select: {pfNames: [ens3f1]}, set: {rail: 5}}
#     - {select: {pfNames: [ens4f0]}, set: {rail: 6}}
#     - {select: {pfNames: [ens4f1]}, set: {rail: 7}}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rails
spec:
  spec:
    devices:
      requests:
        - name: rail0
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 0'}
        - name: rail1
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 1'}
        - name: rail2
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 2'}
        - name: rail3
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 3'}
        - name: rail4
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 4'}
        - name: rail5
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 5'}
        - name: rail6
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 6'}
        - name: rail7
          exactly:
            deviceClassName: rdma-vf.nic.dra
            selectors:
              - cel: {expression: 'device.attributes["nic.dra"].?rail.orValue(-1) == 7'}
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              interface: {name: rail0}  # the others count on from it
              env: [nccl]
---
apiVersion: v1
kind: Pod
metadata:
  name: rails
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: rails
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          echo "$NCCL_IB_HCA"; ip link
          trap exit TERM; sleep inf & wait
      securityContext:
        capabilities:
          add: [IPC_LOCK]
      resources:
        claims:
          - name: net
