/* The names that links get in the pod. They are fixed at prepare, because variables carry them. */
#pragma once

#include "state/record.h"

/* Gives every device with attach "pod" an interface.name that is unique in the claim:
 *   - the one asked for; if an earlier device has it, counting on from it (net1, net2, ...);
 *   - else the link's name on the host;
 *   - else, for the child of a shared NIC or a link called eth0, "nic" and a hash of the claim.
 * A VLAN with no name gets PARENT.ID, with a hash for a parent that is too long. Any other clash is refused.
 * A pattern is left to plugin/claims/numbered_names.h, which then calls this again. A vfio device has no
 * link, but keeps a name that was asked for from the others. */
int interface_names_assign(struct record *record, struct error *err);
