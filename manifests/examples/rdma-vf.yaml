# A pod with a virtual function that can do RDMA. Its log shows what it was given.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rdma-vf
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: rdma-vf.nic.dra
---
apiVersion: v1
kind: Pod
metadata:
  name: rdma-vf
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: rdma-vf
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - env | grep ^NICDRA_; ip link; ls /dev/infiniband; trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
