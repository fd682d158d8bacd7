# A pod with any SR-IOV virtual function. Its log shows what it was given.
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimParameters
metadata:
  name: vf
driverRequests:
  - driverName: nic.dra
    requests:
      - namedResources:
          selector: "true"  # any one device that the class allows
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimTemplate
metadata:
  name: vf
spec:
  spec:
    resourceClassName: vf.nic.dra
    parametersRef:
      apiGroup: resource.k8s.io
      kind: ResourceClaimParameters
      name: vf
---
apiVersion: v1
kind: Pod
metadata:
  name: vf
spec:
  resourceClaims:
    - name: net
      source:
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
