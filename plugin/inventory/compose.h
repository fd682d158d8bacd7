/* From the host's devices to the list: policy, attributes, holds and health, put together. */
#pragma once

#include "plugin/inventory/host.h"

/* Makes what is listed of each dirty device again, and drops the devices that are gone. One that comes out
 * the same keeps its struct device. Returns whether anything differs. */
bool compose_devices(struct host *host);

struct device_list *compose_list(const struct host *host);
