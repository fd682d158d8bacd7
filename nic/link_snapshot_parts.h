/* What the files behind nic/link_snapshot.h share. */
#pragma once

#include "nic/link_snapshot.h"

/* Saves an array or an object under key, or removes the key if that is empty or NULL. */
void snapshot_keep(const struct link_snapshot *snapshot, const char *key, json_t *value);

/* The host may have changed so that something no longer fits: a name is taken, a gateway or a master is
 * gone. No retry would cure that, and it is no reason to keep the device from its next owner.
 * For such a failure this logs a warning and returns 0; otherwise it returns rc. */
int unless_outdated(int rc, const struct error *err);
bool is_outdated(int rc);

/* A NIC takes seconds to find its carrier. Succeeds also if the link is down, or finds none. */
int await_carrier(struct netlink *route, int index, struct error *err);

/* A new array of the saved "addresses" and "slaacAddresses". */
json_t *snapshot_addresses(const struct link_snapshot *snapshot);

/* Addresses, routes, nexthop objects, rules and neighbours. */
int snapshot_take_entries(const struct link_snapshot *snapshot, int index, struct error *err);
int snapshot_restore_entries(const struct link_snapshot *snapshot, int index, struct error *err);
