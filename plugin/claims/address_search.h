/* Getting one address for a claim: a certain one, or any that a pool has free. */
#pragma once

#include "plugin/apiserver/ip_address.h"
#include "plugin/claims/context.h"

struct address_search {
	struct claims *claims;
	struct node_config *config;
	struct record *record;
	const struct allocation *allocation; /* which only written addresses need */
	struct ip_claimant claimant;         /* The caller sets its pool. */
	unsigned host_addresses;             /* how many were passed over as the host's own */
};

/* Whether the pool may give the record that address: it has it, it is no gateway, and the record has not got
 * it. */
bool address_search_may_give(const struct address_search *search, const struct address_pool *pool,
			     const struct ip *ip);

/* Each of these three returns -EEXIST, and says why, if the address is not to be had. */

/* One that the claim writes or inherits. With waits, a holder that is on its way out gets time to let go. */
int address_search_take(struct address_search *search, const struct ip *ip, bool waits, struct error *err);

/* The same with waiting, for one that a pool gives, which must not be the host's. */
int address_search_draw(struct address_search *search, const struct ip *ip, struct error *err);

/* One that a pool gave to the claim's record of an earlier boot. */
int address_search_keep(struct address_search *search, const struct ip *ip, struct error *err);

/* shared: other nodes draw from the pool too. -EADDRNOTAVAIL: it is full. */
int address_search_any(struct address_search *search, const struct address_pool *pool, bool shared,
		       struct ip *ret, struct error *err);
