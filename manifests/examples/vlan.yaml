# A VF on VLAN 100. The NIC adds and strips the tag, so the pod cannot leave the VLAN.
#
# Node config: a claim may name only a VLAN that the VF's group allows.
#   groups:
#     - name: tenants
#       select: {types: [vf]}
#       allow: {vlans: "100-199"}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vlan
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: vf.nic.dra
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              interface: {name: net1, addresses: [192.0.2.1/24]}
              vf: {vlan: 100}
---
apiVersion: v1
kind: Pod
metadata:
  name: vlan
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: vlan
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - |
          ip address show net1
          trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
