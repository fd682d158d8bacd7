# A pod with any SR-IOV virtual function. Its log shows what it was given.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: vf
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: vf.nic.dra
---
apiVersion: v1
kind: Pod
metadata:
  name: vf
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: vf
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - env | grep ^NICDRA_; ip link; trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: net
