# A pod with any device that can do RDMA. Its log shows what it was given.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rdma
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: rdma.nic.dra
---
apiVersion: v1
kind: Pod
metadata:
  name: rdma
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: rdma
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - env | grep ^NICDRA_; ls /dev/infiniband; trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
