/* A device's facts, attributes and capacities. */
#pragma once

#include "plugin/inventory/policy.h"

/* Makes the device for a NIC that is in sysfs, with withheld set but not yet its health or holders. */
struct device *attributes_make_device(struct host *host, struct host_device *nic,
				      const struct selector_subject *subject);
