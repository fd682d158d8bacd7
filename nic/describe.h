/* A claimed device as its pod sees it. Describing changes nothing and needs no lock. */
#pragma once

#include "state/record.h"
#include "sysfs/nodes.h"

enum nic_readiness {
	NIC_PREPARED,
	NIC_ATTACHED,
	NIC_LACKS_RDMA /* attached, but no container could start */
};

/* What is not known is NULL or 0. */
struct nic_description {
	enum nic_readiness readiness;
	char *pci_address, *guid, *mac, *ifname;
	int mtu, vlan;
	json_t *addresses;         /* with their prefix lengths */
	json_t *gateways, *routes; /* of its pools, and only with vfio */
	json_t *bond, *vlans;      /* With a bond, ifname and addresses are the bond's. */
	char *rdma_device;
	int rdma_port;
	unsigned rdma_ports; /* all that work, as in struct rdma_choice; not in the JSON */
	int gid_index;       /* or -1 */

	struct device_nodes nodes; /* only from nic_describe_claim() */
};

/* What is known so far. What cannot be read is left out, so nothing that lasts may be made from it. */
struct nic_description nic_describe(const struct record *record, const struct record_device *device);

/* The same for a record of this boot, but a failed read is an error. Call nic_description_clear() whatever
 * this returns. */
int nic_describe_surely(const struct record *record, const struct record_device *device,
			struct nic_description *ret, struct error *err);
void nic_description_clear(struct nic_description *description);

/* All but the readiness and the nodes, in a new object, under the keys of device.json. */
json_t *nic_description_to_json(const struct nic_description *description);

/* What Kubernetes has a type for, NetworkDeviceData, in a new object; NULL if there is none of that. */
json_t *nic_description_network_data(const struct nic_description *description);

/* Of each of a record's devices, in its order. */
struct claim_description {
	struct nic_description *devices;
	size_t count;
};

/* With the nodes that a container needs now. Fails, naming it, if anything that a device needs is missing or
 * cannot be read. Call claim_description_clear() whatever this returns. */
int nic_describe_claim(const struct record *record, struct claim_description *ret, struct error *err);
void claim_description_clear(struct claim_description *description);
