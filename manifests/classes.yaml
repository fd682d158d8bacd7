# Every device has `type` and `rdma`. The devices of a reserved group need a class that names the group.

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
          device.attributes["nic.dra"].type == "vf" &&
          !("reserved" in device.attributes["nic.dra"] && device.attributes["nic.dra"].reserved == true)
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
          device.attributes["nic.dra"].rdma &&
          !("reserved" in device.attributes["nic.dra"] && device.attributes["nic.dra"].reserved == true)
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
          device.attributes["nic.dra"].rdma &&
          !("reserved" in device.attributes["nic.dra"] && device.attributes["nic.dra"].reserved == true)
