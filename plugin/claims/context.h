/* What the files of this folder share. */
#pragma once

#include "plugin/claims/claims.h"

#define SWEEP_PERIOD ((msec_t)5 * 60 * 1000)

struct claims {
	struct claims_options options;
	struct reports *reports;
	struct background_task *orphans;
	struct device_losses *losses;
	struct record_flush *flush;
	struct early_moves *early_moves; /* or NULL */

	struct ip_client *ip_client;
	struct address_burst *address_burst;
	struct address_sweep *address_sweep;
	struct pieces *pieces;
	atomic_bool may_have_addresses; /* The node may have reservations. */
	_Atomic enum { RUNTIME_UNKNOWN, RUNTIME_USABLE, RUNTIME_UNUSABLE } runtime; /* see runtime_check.h */

	/* Only the orphans task uses these: the claims that no container had at its last run. */
	struct unattached_claim *unattached;
	size_t unattached_count;
};

struct unattached_claim {
	char uid[64];
	msec_t report_at; /* NEVER once it has been reported */
};

static inline struct claim_ref record_claim(const struct record *record)
{
	return (struct claim_ref){ record->namespace, record->name, record->uid, NULL };
}
