# A pod with any device that can do RDMA. Its log shows what it was given.
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimParameters
metadata:
  name: rdma
driverRequests:
  - driverName: nic.dra
    requests:
      - namedResources:
          selector: "true"  # any one device that the class allows
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimTemplate
metadata:
  name: rdma
spec:
  spec:
    resourceClassName: rdma.nic.dra
    parametersRef:
      apiGroup: resource.k8s.io
      kind: ResourceClaimParameters
      name: rdma
---
apiVersion: v1
kind: Pod
metadata:
  name: rdma
spec:
  resourceClaims:
    - name: net
      source:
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
