/* Addresses from the node config's pools, reserved as IPAddress objects.
 *
 * Nothing gives an address back directly. A sweep deletes this node's reservations that no record has, and
 * that one path serves unprepare, a failed prepare, a crash and an outage alike. */
#pragma once

#include "plugin/claims/context.h"

bool addresses_from_pool(const struct record *record);

/* Reserves an address for each device whose config names a pool, and adds it to that config. The claim's
 * lock must be held from here until the record is saved. earlier is the claim's record of another boot,
 * whose addresses are kept if they can be, or NULL. */
int addresses_reserve(const struct claims *claims, const struct node_config *config, struct record *record,
		      const struct record *earlier, msec_t deadline, struct error *err);

/* The record may have gone, or never been saved: if it has addresses, has them swept soon. */
void addresses_give_back(struct claims *claims, const struct record *record);

/* A background task, given the claims. */
int addresses_sweep(void *context, struct error *err);
