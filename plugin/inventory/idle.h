/* Finding one device by what a person calls it, and whether anyone is using it. It opens no device. */
#pragma once

#include "plugin/inventory/inventory.h"

struct idle_query {
	const char *sysfs_root;
	const char *name; /* the device's own, its PCI address, or that of its link or RDMA device */
	struct node_config *config;
	json_t *foreign; /* as for inventory_set_foreign(), or NULL */
	json_t *labels;  /* the Node's, or NULL */
	const struct hold *holds;
	size_t hold_count;
};

struct idle_answer {
	struct device *device;
	char *use;      /* who is using it, in words that read on from its name; NULL if nobody */
	bool has_parts; /* It has VFs or scalable functions, so it can only be shared. */
	bool for_vfio;  /* Its group says attach: vfio. */
};

/* -ENOENT: no device has that name. -ENOTUNIQ: several have. */
int idle_look(const struct idle_query *query, struct idle_answer *ret, struct error *err);
void idle_answer_clear(struct idle_answer *answer);
