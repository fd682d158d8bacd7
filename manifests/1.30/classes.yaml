# Every device has `type` and `rdma`. The devices of a reserved group need a class that names the group.

# Any SR-IOV virtual function.
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClass
metadata:
  name: vf.nic.dra
driverName: nic.dra
structuredParameters: true
parametersRef:
  apiGroup: resource.k8s.io
  kind: ResourceClassParameters
  name: vf
  namespace: nicdra
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClassParameters
metadata:
  name: vf
  namespace: nicdra
filters:
  - driverName: nic.dra
    namedResources:
      selector: >-
        attributes.string["type"] == "vf" &&
        !("reserved" in attributes.bool && attributes.bool["reserved"])
---
# Any device that can do RDMA.
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClass
metadata:
  name: rdma.nic.dra
driverName: nic.dra
structuredParameters: true
parametersRef:
  apiGroup: resource.k8s.io
  kind: ResourceClassParameters
  name: rdma
  namespace: nicdra
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClassParameters
metadata:
  name: rdma
  namespace: nicdra
filters:
  - driverName: nic.dra
    namedResources:
      selector: >-
        attributes.bool["rdma"] &&
        !("reserved" in attributes.bool && attributes.bool["reserved"])
---
# A virtual function that can do RDMA.
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClass
metadata:
  name: rdma-vf.nic.dra
driverName: nic.dra
structuredParameters: true
parametersRef:
  apiGroup: resource.k8s.io
  kind: ResourceClassParameters
  name: rdma-vf
  namespace: nicdra
---
apiVersion: resource.k8s.io/v1alpha2
kind: ResourceClassParameters
metadata:
  name: rdma-vf
  namespace: nicdra
filters:
  - driverName: nic.dra
    namedResources:
      selector: >-
        attributes.string["type"] == "vf" && attributes.bool["rdma"] &&
        !("reserved" in attributes.bool && attributes.bool["reserved"])
