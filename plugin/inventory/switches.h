/* Which switch each device's cable leads to, for the groups that have `lldp`. A VF has its PF's. While no
 * group has it, nothing of this exists. */
#pragma once

#include "plugin/inventory/host.h"
#include "plugin/lldp/lldp_neighbour.h"

/* Follows the ports of those groups' devices, and no others. The devices' groups must be up to date. */
void switches_follow(struct host *host);
void switches_close(struct host *host);

/* Takes what has been heard. Returns whether that has made a device dirty. */
bool switches_drain(struct host *host);

/* Borrowed; NULL if its group does not ask, or none is known. */
const struct lldp_neighbour *switches_find(const struct host *host, const struct host_device *nic);

/* What is wrong if the switch's name does not fit the pattern; else NULL. The caller frees it. */
char *switches_fault(const struct host *host, const struct host_device *nic, const char *pattern);
