/* What the files of this folder share. */
#pragma once

#include "plugin/claims/claims.h"

/* Prepares hold this lock shared, and changes to a PF's VF count hold it alone. */
#define VF_COUNT_LOCK "the set of VFs"

struct claims {
	struct claims_options options;
	struct status_writer *status;
	struct chore *reports, *orphans, *addresses;
	atomic_bool may_owe_addresses;
	bool has_no_addresses; /* only the addresses chore uses this */
	bool reported_all;     /* only the reports chore uses this */
	json_t *unattached;    /* only the orphans chore uses this */
};

static inline struct claim_ref record_claim(const struct record *record)
{
	return (struct claim_ref){ record->namespace, record->name, record->uid };
}
