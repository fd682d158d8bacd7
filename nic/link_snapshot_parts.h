/* What the files behind nic/link_snapshot.h share. */
#pragma once

#include "nic/link_snapshot.h"

/* Saves an array or an object under key, unless it is empty or NULL. */
void snapshot_keep(const struct link_snapshot *snapshot, const char *key, json_t *value);

/* The host may have changed so that something no longer fits: a name is taken, a gateway or a master is
 * gone. No retry would cure that, and it is no reason to keep the device from its next owner.
 * For such a failure this logs a warning and returns 0; otherwise it returns rc. */
int unless_outdated(int rc, const struct error *err);

/* Addresses, routes, nexthop objects, rules and neighbours. */
int snapshot_take_entries(const struct link_snapshot *snapshot, int index, struct error *err);
int snapshot_restore_entries(const struct link_snapshot *snapshot, int index, struct error *err);
