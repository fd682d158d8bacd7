# A VF with RDMA if the node has one free, and otherwise any VF. The variables carry the request's
# name, whichever choice was made. The order holds within a node: on Kubernetes 1.34 the scheduler
# does not prefer a node that has the first choice.
#
# Node config: none.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: fallback
spec:
  spec:
    devices:
      requests:
        - name: nic
          firstAvailable:
            - name: rdma
              deviceClassName: rdma-vf.nic.dra
            - name: plain
              deviceClassName: vf.nic.dra
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              interface: {name: net1}
---
apiVersion: v1
kind: Pod
metadata:
  name: fallback
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: fallback
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          echo "RDMA device: ${NICDRA_NET_NIC_0_RDMA_DEVICE:-none}"
          trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
