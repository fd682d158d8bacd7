# A KubeVirt VM with a VF passed through. nicdra binds the VF to vfio-pci, and KubeVirt finds its PCI
# address in the standard metadata file. That takes KubeVirt 1.8 or later with the gate HostDevicesWithDRA,
# and one device for each request. The node needs an IOMMU and the vfio-pci module.
#
# Put the name of your own disk image in place of example.com/disk. KubeVirt itself has not been run with
# this file: a test gives the VM's claim to a pod, and looks the device up as KubeVirt does.
#
# Node config: only an administrator can permit vfio. Add pfNames to narrow the group.
#   groups:
#     - name: vms
#       select: {types: [vf]}
#       allow: {vfio: true}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: kubevirt
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: vf.nic.dra
            selectors:
              - cel:
                  expression: >-
                    "group" in device.attributes["nic.dra"] &&
                    device.attributes["nic.dra"].group == "vms"
      config:
        - opaque:
            driver: nic.dra
            parameters:
              apiVersion: nic.dra/v1
              kind: NicConfig
              attach: vfio
---
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata:
  name: kubevirt
spec:
  runStrategy: Always
  template:
    spec:
      resourceClaims:
        - name: net
          resourceClaimTemplateName: kubevirt
      domain:
        memory: {guest: 2Gi}
        devices:
          disks:
            - {name: root, disk: {bus: virtio}}
          hostDevices:
            - {name: vf, claimName: net, requestName: nic}
      volumes:
        - name: root
          containerDisk: {image: example.com/disk}
