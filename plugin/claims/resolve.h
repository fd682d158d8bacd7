/* From an allocation to the record that prepare will act on: which devices, under which policy, with which
 * settings and names. It only decides, and neither reads nor changes the host. */
#pragma once

#include "plugin/config/node_config.h"
#include "plugin/model/allocation.h"
#include "plugin/model/device.h"
#include "state/record.h"

struct resolve_input {
	const char *state_dir;
	const struct record_host *host;
	const struct claim_ref *claim;
	const struct allocation *metadata;   /* for all but the results */
	const struct allocation *allocation; /* for the results; on 1.30 these are two */
	const struct device_list *devices;
	const struct node_config *config;
};

int resolve_record(const struct resolve_input *input, struct record **ret, struct error *err);

/* Whether the record was made from this allocation. A claim keeps its UID when it is allocated anew. */
bool record_matches_allocation(const struct record *record, const struct allocation *allocation);
