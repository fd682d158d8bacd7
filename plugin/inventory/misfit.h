/* What a group says that cannot work on one of its devices: a claim that adds nothing to the group's defaults
 * would fail at each try. Prepare and the hook refuse the same things, but only after the scheduler has
 * chosen the device. */
#pragma once

#include "plugin/inventory/host.h"

/* For a device that is there, and in a group. Words that read on from its name and that the caller frees, or
 * NULL. */
char *misfit_reason(struct host *host, const struct host_device *nic);
