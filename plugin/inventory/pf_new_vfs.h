/* Giving new VFs a MAC or GUIDs, and seeing that their drivers have them. docs/node-config.md says which. */
#pragma once

#include "plugin/inventory/inventory.h"
#include "sysfs/sysfs_device.h"

struct new_vfs {
	const struct inventory_options *options;
	const struct sysfs_device *pf;
	int count;         /* that the PF has */
	uint64_t guids[2]; /* pf.guids, or zeros */
	json_t *numbers;   /* of the VFs to work on */
};

/* Any thread. Appends to done the number of each VF that needs nothing more, also if another fails. One that
 * is not there, has no link yet or is in use is left for a later call, and is no failure. -EAGAIN: the API
 * server could not be asked. */
int new_vfs_give_addresses(const struct new_vfs *vfs, json_t *done, struct error *err);
