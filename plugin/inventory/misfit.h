/* What a group says that cannot work on one of its devices: a claim that adds nothing to the group's defaults
 * would fail at each try. Prepare and the hook refuse the same things, but only after the scheduler has
 * chosen the device. */
#pragma once

#include "plugin/inventory/host.h"

/* Each takes a device that is there and in a group, and gives words that read on from its name and that the
 * caller frees, or NULL. */

/* Why it is withheld: no class could mend it, or what the group is for cannot be done here. */
char *misfit_bar(struct host *host, struct host_device *nic);

/* Why it is only of use to a class or claim that overrides the defaults. */
char *misfit_doubt(const struct host *host, const struct host_device *nic);
