/* The node's pool on the server: what its slices are, and the writes that make them what they should be. */
#pragma once

#include "base/string_set.h"
#include "plugin/apiserver/gates.h"

/* A write that the server, or a webhook, stored otherwise than it was sent. */
struct slice_alteration {
	char *name;
	uint64_t sent_digest, stored_digest;
};

struct slice_pool {
	struct api *api;
	struct slice_form form;
	struct features features;

	struct slice *slices;
	size_t count;
	struct string_set
		deleted; /* the UIDs of the slices that we have deleted, until the watch says so too */
	struct slice_alteration *altered;
	size_t altered_count;
	uint32_t suffix; /* of new slices' names */
	size_t offered;  /* the number of devices at the last slice_pool_sync() */
};

void slice_pool_init(struct slice_pool *pool, struct api *api, const char *driver, const char *node);
void slice_pool_clear(struct slice_pool *pool);

/* Forgets the slices. Returns the path at which to list and watch them; the caller frees it. */
char *slice_pool_restart(struct slice_pool *pool, const struct resource_version *version);

/* Takes note of what a list or a watch reports. Returns false if that is no news. */
bool slice_pool_observe(struct slice_pool *pool, const json_t *object, bool deleted);

/* Returns the number of writes that it took. After a failure it is unknown what the server has: restart.
 * address_pools is from node_report_pools(). */
int slice_pool_sync(struct slice_pool *pool, const struct device_list *devices, json_t *address_pools,
		    const char *node_uid, struct error *err);
