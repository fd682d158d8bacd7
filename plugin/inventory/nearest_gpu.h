/* Which GPU each NIC goes with. Where several are equally near, the NICs are spread over them. That depends
 * only on the PCI tree, so no claim, driver or restart changes it. */
#pragma once

#include "plugin/inventory/host.h"

/* Sets the gpu of every function that has no PF, and makes those dirty whose gpu has changed. */
void nearest_gpus_assign(struct host *host);

/* The address of the device's GPU, which for a VF is its PF's; or NULL. */
const char *nearest_gpu_address(const struct host *host, const struct host_device *nic);
