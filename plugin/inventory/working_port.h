/* Which port stands for a function that has several: the one that its attributes describe, and whose link a
 * claim gets. That is the first, unless it is dead while another works, or the group selects only another.
 *
 * Which group a device is in, and whether it is excluded, never depends on the state of a port. */
#pragma once

#include "plugin/inventory/host.h"

/* Sets the group and the ports of a device that is there, and what is chosen in its sysfs. */
void working_port_choose(struct host *host, struct host_device *nic);

/* Whether a set of ports has that one, counted from 0. */
bool ports_have(unsigned ports, int port);
