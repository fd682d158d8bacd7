/* The driver's ResourceSlices, one at a time, in one form for every release. */
#pragma once

#include "plugin/apiserver/node_report.h"
#include "plugin/apiserver/slice.h"
#include "plugin/fleet/fleet.h"

/* All of it is borrowed, and any node may have written anything into it. */
struct published_slice {
	const char *driver, *pool;
	const char *node;                /* NULL only for another driver's */
	int64_t generation, slice_count; /* 0 on 1.30, which has neither */
	/* In the form of v1, but that a capacity may be a bare quantity. On 1.30, names such as "speed-mbps"
	 * are turned back into "speedMbps", without the domain that they may have had. NULL if there are
	 * none. */
	const json_t *devices;
	const struct node_report *report; /* empty unless this slice carries one that can be read */
	const json_t *object;             /* as the server has it */
};

struct slice_visitor {
	/* supersedes: what was handed over for this pool before is of an older generation, and is void.
	 * Slices that are older than one already handed over are left out. */
	void (*visit)(void *context, const struct published_slice *slice, bool supersedes);
	void *context;
	const char *node;        /* only this node's, or NULL */
	const char *const *keys; /* NULL to parse all. Otherwise they include PUBLISHED_SLICE_KEYS. */
	bool every_driver;       /* not only the fleet's */
};

#define PUBLISHED_SLICE_KEYS                                                                                 \
	"name", "string", "int", "bool", "attributes", "metadata", "annotations", NODE_REPORT_KEY, "spec",   \
		"driver", "nodeName", "pool", "generation", "resourceSliceCount", "devices", "basic",        \
		"driverName", "namedResources", "instances"

int fleet_slices(struct fleet *fleet, const struct slice_visitor *visitor, struct error *err);

/* A device's attribute. NULL, or the fallback, if it has none of that type. */
const char *published_string(const json_t *device, const char *attribute);
int64_t published_int(const json_t *device, const char *attribute, int64_t fallback);
bool published_true(const json_t *device, const char *attribute);

/* For a slot such as "eth0-share-3", the length of its shared NIC's name. For any other, the whole length. */
size_t published_nic_length(const char *name);
