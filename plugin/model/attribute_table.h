/* The attributes that nicdra gives a device: ROW(name, type, correctable, value). A new one is a row here,
 * and a line in docs/devices.md.
 *
 * A reserved group's devices also have "reserved", and a group with lldp gives "switch" and "switchPort".
 * Those and "pcieWidth", which comes last, are no rows, since a rule may use those names too, with any type.
 *
 * The most useful come first, because those past the API's limit are left out from the end.
 *
 * A rule of the node config may replace a correctable value, such as the NUMA node in a VM, with another of
 * the same type. The others identify the device.
 *
 * The value is an expression on a struct attribute_sources named "from" (plugin/inventory/attributes.c). The
 * attribute is left out if that gives NULL or a negative number. */
#pragma once

/* The administrator's own attributes come after this many rows, which every device therefore has. */
#define ATTRIBUTES_BEFORE_OWN 2
/* Those of LLDP come after this many. */
#define ATTRIBUTES_BEFORE_SWITCH 9

/* clang-format off */
#define BUILT_IN_ATTRIBUTES(ROW) \
	ROW("type",                            STRING, false, from->subject->type) \
	ROW("rdma",                            BOOL,   false, from->rdma != NULL) \
	ROW("group",                           STRING, false, from->group ? from->group->name : NULL) \
	ROW("k8s.cni.cncf.io/resourceName",    STRING, false, \
	    from->group ? from->group->resource_name : NULL) \
	ROW("k8s.cni.cncf.io/deviceID",        STRING, false, multus_id_of(from)) \
	ROW("needsGuid",                       BOOL,   false, needs_guid(from) ? 1 : -1) \
	ROW("pciAddress",                      STRING, false, from->sysfs->pci_address) \
	ROW("resource.kubernetes.io/pcieRoot", STRING, true,  from->sysfs->pcie_root) \
	ROW("resource.kubernetes.io/numaNode", INT,    true,  from->sysfs->numa_node) \
	ROW("resource.kubernetes.io/pciBusID", STRING, false, from->sysfs->pci_address) \
	ROW("numaNode",                        INT,    true,  from->sysfs->numa_node) \
	ROW("pfName",                          STRING, false, from->subject->pf_name) \
	ROW("ifName",                          STRING, false, from->subject->if_names[0]) \
	ROW("rdmaDevice",                      STRING, false, from->rdma ? from->rdma->name : NULL) \
	ROW("linkType",                        STRING, false, from->subject->link_type) \
	ROW("rdmaProtocol",                    STRING, false, from->rdma ? from->rdma->protocol : NULL) \
	ROW("speedMbps",                       INT,    true,  speed_of(from)) \
	ROW("vendor",                          STRING, false, from->sysfs->vendor) \
	ROW("device",                          STRING, false, from->sysfs->device) \
	ROW("driver",                          STRING, false, from->sysfs->driver) \
	ROW("pfPciAddress",                    STRING, false, from->subject->pf_pci_address) \
	ROW("vfIndex",                         INT,    false, from->sysfs->index) \
	ROW("maxMtu",                          INT,    true,  max_mtu_of(from)) \
	ROW("nearestGpu",                      STRING, true,  nearest_gpu_address(from->host, from->nic)) \
	ROW("pkey",                            STRING, false, from->subject->pkey) \
	ROW("dra.net/numaNode",                INT,    true,  from->sysfs->numa_node) \
	ROW("eswitchMode",                     STRING, true,  eswitch_mode_of(from)) \
	ROW("odp",                             BOOL,   true,  from->rdma ? from->nic->odp : -1) \
	ROW("guid",                            STRING, false, guid_of(from)) \
	ROW("firmware",                        STRING, true,  firmware_of(from->nic) ?: firmware_of(from->pf))
/* clang-format on */
