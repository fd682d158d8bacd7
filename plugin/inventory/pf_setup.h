/* Giving PFs the MTU and the number of VFs that their groups ask for, and bringing them up.
 *
 * A PF is looked at when it appears and at each rescan. One whose VFs are in use, or cannot be read, stays
 * due until that ends. */
#pragma once

#include "plugin/inventory/host.h"

/* Whether there is something that can be done now. Logs once why anything else cannot. */
bool pf_setup_wanted(struct host *host);

/* Does it, and marks the PFs. No prepare may be under way, and the devices must be up to date. */
void pf_setup_apply(struct host *host);
