# These selectors read only `type` and `rdma`, which every device has.

# Any SR-IOV virtual function.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: vf.nic.dra
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "nic.dra" &&
          device.attributes["nic.dra"].type == "vf"
---
# Any device that can do RDMA.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: rdma.nic.dra
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "nic.dra" &&
          device.attributes["nic.dra"].rdma
---
# A virtual function that can do RDMA.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: rdma-vf.nic.dra
spec:
  selectors:
    - cel:
        expression: >-
          device.driver == "nic.dra" &&
          device.attributes["nic.dra"].type == "vf" &&
          device.attributes["nic.dra"].rdma
