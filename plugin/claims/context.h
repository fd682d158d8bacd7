/* What the files of this folder share. */
#pragma once

#include "plugin/claims/claims.h"

struct claims {
	struct claims_options options;
	struct status_writer *status;
	struct background_task *reports, *orphans, *addresses;
	atomic_bool may_owe_addresses;
	bool has_no_addresses; /* only the addresses task uses this */
	bool reported_all;     /* only the reports task uses this */
	json_t *unattached;    /* only the orphans task uses this */
};

static inline struct claim_ref record_claim(const struct record *record)
{
	return (struct claim_ref){ record->namespace, record->name, record->uid };
}
