/* A device's attributes and capacities. */
#pragma once

#include "plugin/inventory/policy.h"

/* Makes the device for an entry that is in sysfs, with withheld set but not yet its health or holders. */
struct device *describe(struct host *host, struct entry *entry, const struct subject *subject,
			const struct group *group);
