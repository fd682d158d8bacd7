/* Prepare's part in addresses: it reserves those that come from a pool of the node config, and those that a
 * pool could give out. Nothing here gives one back: see address_sweep.h.
 *
 * The claim's lock must be held from the first of these calls until the record is saved. */
#pragma once

#include "plugin/claims/context.h"

struct address_burst *address_burst_new(void);
void address_burst_free(struct address_burst *burst);

bool addresses_from_pool(const struct record *record);

/* Reserves the addresses that the record's links write, and one from each pool that they name. It adds those
 * to the settings, with the pools' gateways and routes. allocation is what the record was made from. earlier
 * is the claim's record of another boot, whose addresses are kept if they can be, or NULL. -EADDRINUSE:
 * another has an address that it needs. -EADDRNOTAVAIL: a pool is full. */
int addresses_reserve(struct claims *claims, struct node_config *config, struct record *record,
		      const struct allocation *allocation, const struct record *earlier, msec_t deadline,
		      struct error *err);

/* The same for the addresses that the links have on the host, which are known only once the devices have been
 * inspected. Only one that the pod inherits can make it fail. */
int addresses_reserve_inherited(struct claims *claims, struct node_config *config, struct record *record,
				msec_t deadline, struct error *err);
