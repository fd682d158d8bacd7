# Two pods on one RDMA NIC, without SR-IOV. The host keeps the NIC. Each pod gets a macvlan on it, an
# address from a pool, and the RDMA device's nodes. `rdma system` must say "netns shared".
#
# Node config:
#   groups:
#     - name: shared
#       select: {ifNames: [ens1f0]}
#       share: {claims: 16, mode: macvlan}
#       defaults: {interface: {name: net1, pool: shared}}
#   addressPools:
#     - {name: shared, subnet: 192.0.2.0/24, range: 192.0.2.10-192.0.2.250}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: shared
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: rdma.nic.dra
            selectors:
              - cel:
                  expression: >-
                    "group" in device.attributes["nic.dra"] &&
                    device.attributes["nic.dra"].group == "shared"
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-a
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: shared
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          ip address show net1; ls /dev/infiniband
          trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
---
apiVersion: v1
kind: Pod
metadata:
  name: shared-b
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: shared
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          ip address show net1; ls /dev/infiniband
          trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
