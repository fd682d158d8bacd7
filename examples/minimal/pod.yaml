# A pod that claims /dev/zero. Its log shows what it was given, and four bytes read from it.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: zero
spec:
  spec:
    devices:
      requests:
        - name: device
          exactly:
            deviceClassName: minimal.example.com
            selectors:
              - cel:
                  expression: device.attributes["minimal.example.com"].path == "/dev/zero"
---
apiVersion: v1
kind: Pod
metadata:
  name: minimal
spec:
  resourceClaims:
    - name: zero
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
