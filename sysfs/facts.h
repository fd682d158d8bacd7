/* What decisions about a claim need to know of a device, as it was when the inventory last read it.
 *
 * The slices' attributes say the same, but are cut to the API's limit. These never are. The two names tell
 * what the device had, and what to call it; to find its link or RDMA device, read it again by its id. */
#pragma once

#include <jansson.h>
#include <limits.h>

#include "sysfs/sysfs_device.h"

/* A text is empty, and a number -1, if it is unknown or does not apply. */
struct device_facts {
	enum sysfs_type type;
	enum sysfs_link_type link_type;
	int numa_node; /* with the node config's correction, if it has one */
	int port;      /* of several, the one that the other facts are of, counted from 0; else 0 */
	char pci_address[20], pf_pci_address[20];
	char driver[NAME_MAX + 1]; /* whole, since any part of it may say "vfio" */
	char ifname[IFNAMSIZ];
	char rdma_device[64];
};

/* The words that users see: "vf", "infiniband". The second gives NULL for an unknown type. */
const char *sysfs_type_name(enum sysfs_type type);
const char *sysfs_link_type_name(enum sysfs_link_type type);

bool device_facts_equal(const struct device_facts *a, const struct device_facts *b);

/* The keys are those of the attributes, so a record that has only attributes can be read too. */
json_t *device_facts_to_json(const struct device_facts *facts);
struct device_facts device_facts_from_json(const json_t *json);
