# class.yaml and pod.yaml, as Kubernetes 1.30 spells them.
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClass
metadata:
  name: minimal.example.com
driverName: minimal.example.com
structuredParameters: true
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimParameters
metadata:
  name: zero
driverRequests:
  - driverName: minimal.example.com
    requests:
      - namedResources:
          selector: attributes.string["path"] == "/dev/zero"
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClaimTemplate
metadata:
  name: zero
spec:
  spec:
    resourceClassName: minimal.example.com
    parametersRef:
      apiGroup: resource.k8s.io
      kind: ResourceClaimParameters
      name: zero
---
apiVersion: v1
kind: Pod
metadata:
  name: minimal
spec:
  resourceClaims:
    - name: zero
      source:
        resourceClaimTemplateName: zero
  containers:
    - name: main
      image: busybox:stable
      command:
        - sh
        - -c
        - ls /dev/claimed; od -An -tx1 -N4 /dev/claimed/zero; trap exit TERM; sleep inf & wait
      resources:
        claims:
          - name: zero
