# Another tenant's pod, with any VF that is not reserved. See docs/telco.md.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: neighbour
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly: {deviceClassName: vf.nic.dra}
---
apiVersion: v1
kind: Pod
metadata:
  name: neighbour
spec:
  resourceClaims:
    - name: net
      resourceClaimTemplateName: neighbour
  containers:
    - name: main
      image: busybox:stable
      command: [sh, -c, "trap exit TERM; sleep inf & wait"]
      resources:
        claims:
          - name: net
