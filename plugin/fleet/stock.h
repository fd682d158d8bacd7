/* The devices that a demand's selectors match, node by node, with what keeps each from the pod. Slices are
 * read one at a time, and only this much is kept of them, so that thousands of nodes fit in memory. */
#pragma once

#include "plugin/fleet/demand.h"
#include "plugin/fleet/placement.h"
#include "plugin/model/device.h"

/* A shared NIC's capacity, or a counter that several devices consume. */
struct allowance {
	const char *name; /* interned */
	double total, used;
	double drawn; /* by the search that is under way */
};

struct draw {
	struct allowance *from;
	want_set wants; /* those that would draw this amount */
	double amount;
};

/* Its texts last as long as the stock. All but holders are interned. */
struct candidate {
	const char *name, *pool;
	const char *rail;                /* such as "group rail0, PF ens1f0", or "" */
	const char *holders;             /* the claims that have it, or NULL */
	const char *fault;               /* why it is unhealthy, or NULL */
	const char *closure;             /* why it is closed otherwise, or NULL */
	want_set wants;                  /* those that select it, or would if it were not reserved */
	want_set reserved, dead, closed; /* those of them that it is kept from, by cause */
	bool foreign, shared, tainted;
	bool absent;         /* from the slices; the node's report has it */
	const char **values; /* for each of the demand's constraints, its attribute or NULL */
	struct draw *draws;
	size_t draw_count;
};

struct stock_node {
	const char *name;
	struct exclusion exclusion;
	bool publishes;               /* It has a slice of the driver. */
	int64_t slices_due;           /* how many more the driver's pool says that it has */
	int64_t unreported;           /* how many unusable devices its report had no room for */
	struct candidate *candidates; /* the free ones first */
	size_t candidate_count;
	struct shortfall *shortfalls;
	size_t shortfall_count;
	/* An unhealthy device that a request turns away only for its link's attributes, or NULL. Interned. */
	const char *near_miss, *near_miss_rail;
	json_t *reasons; /* from its report: {device: {"fault": …, "closure": …}} */
};

struct stock {
	struct string_set nodes;      /* a struct stock_node for each */
	struct string_set holdings;   /* by driver, pool and device */
	struct string_set allowances; /* a struct allowance for each */
	json_t *taint_rules;
	/* What could be read. Without the nodes, each that has a slice counts as one that the pod may use. */
	bool has_slices, has_nodes, has_holders;
};

void stock_read(struct inquiry *inquiry, struct demand *demand, struct stock *ret);
void stock_clear(struct stock *stock);

/* Why the node's report calls a device unhealthy, or NULL. device may be NULL. */
const char *stock_fault(const struct stock_node *node, const char *device);

/* The words by which people know a device's place, interned: "group rail0, PF ens1f0". */
const char *rail_of(const json_t *device);
/* The name, and the rail in brackets unless that is empty. The caller frees it. */
char *device_title(const char *name, const char *rail);
