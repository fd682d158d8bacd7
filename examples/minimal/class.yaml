# Any device of the example driver.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: minimal.example.com
spec:
  selectors:
    - cel:
        expression: device.driver == "minimal.example.com"
