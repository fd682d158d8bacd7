/* The bond in a pod, which comes and goes with its first port. */
#pragma once

#include "nic/claimed_nic.h"

/* Walks the ports of a device's bond in their order, from NULL. Gives NULL past the last. */
const struct record_device *pod_bond_next_port(const struct record *record,
					       const struct record_device *device,
					       const struct record_device *port);

/* Whether the claim gives all the ports one vf.mac. */
bool pod_bond_has_one_mac(const struct record *record, const struct record_device *device);

/* For the first port: finds the bond, or makes one with no ports under a passing name. Notes it in the attach
 * state. Returns 1 if it is new. */
int pod_bond_provide(struct claimed_nic *nic, struct link *ret, struct error *err);

/* Deletes it, which releases its ports and deletes its VLANs. Does nothing for any other device. */
int pod_bond_remove(const struct claimed_nic *nic, const struct netns *pod, struct error *err);
