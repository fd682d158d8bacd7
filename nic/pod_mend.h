/* Removing what a container has put in the place of a claimed thing, so that nic/pod_setup.h can add that
 * again. What it has merely added stays. */
#pragma once

#include "nic/pod_setup.h"

/* Before the link is set up again. Sets setup->bare, and may take the link down, which it notes in link. */
int pod_mend_clear_way(struct pod_setup *setup, struct link *link, struct error *err);

/* After the addresses are back. One that never went does not bring back its subnet's route. */
int pod_mend_subnet_routes(const struct pod_setup *setup, struct error *err);
