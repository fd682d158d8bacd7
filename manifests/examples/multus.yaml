# nicdra picks the VF, and Multus attaches it through a CNI plugin; "type": "sriov" works the same way.
# This is for Multus v4.2.2 to v4.3.0, which find a device by the name of its claim, so the claim
# cannot come from a template. docs/multus.md covers the other versions.
#
# Node config: none.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: multus-nic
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
            attach: cni
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: multus-net
  annotations:
    k8s.v1.cni.cncf.io/resourceName: multus-nic  # the claim's name
spec:
  config: |
    {
      "cniVersion": "1.0.0",
      "name": "multus-net",
      "type": "host-device",
      "ipam": {"type": "static", "addresses": [{"address": "192.0.2.1/24"}]}
    }
---
apiVersion: v1
kind: Pod
metadata:
  name: multus
  annotations:
    k8s.v1.cni.cncf.io/networks: multus-net
spec:
  resourceClaims:
    - name: net
      resourceClaimName: multus-nic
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
