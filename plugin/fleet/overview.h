/* A census as one call of `nicdra status` shows it: filtered, counted and in order. */
#pragma once

#include <stdio.h>

#include "plugin/fleet/problems.h"

/* Zero shows everything. */
struct overview_filter {
	char *const *nodes;
	size_t node_count;
	bool by_selector; /* only the nodes that census_select() has marked */
	const char *rail, *namespace;
	bool problems_only;
};

/* A withheld device counts only as that. A shared one is both held and free while it has room. */
struct device_counts {
	int64_t devices, free, held, unhealthy, cordoned, withheld;
};

struct overview_row {
	const struct census_node *node;
	const struct fleet_problem *worst; /* or NULL */
	size_t problem_count;
	struct device_counts counts;
};

struct overview_rail {
	const char *name;
	int64_t nodes;
	struct device_counts counts;
};

struct overview {
	const struct fleet_census *census;
	struct overview_filter filter;
	struct fleet_problems problems;
	struct overview_row *rows; /* the worst first */
	struct overview_rail *rails;
	const struct census_pool **pools;
	size_t row_count, rail_count, pool_count;
	struct device_counts counts;
	size_t errors, other_nodes; /* The latter pass the filter, but have no devices and no problem. */
};

/* -ENOENT: the filter names a node or a rail that there is not. Clear *ret either way. */
int overview_make(const struct fleet_census *census, const struct overview_filter *filter,
		  struct overview *ret, struct error *err);
void overview_clear(struct overview *overview);

bool overview_shows_device(const struct overview *overview, const struct census_device *device);
bool overview_shows_use(const struct overview *overview, const struct census_node *node,
			const struct census_use *use);
void device_counts_add(struct device_counts *counts, const struct census_device *device);

/* "free", "held", "cordoned", "unhealthy" or "withheld"; "usable" for the first two if claims are unread. */
const char *overview_state(const struct overview *overview, const struct census_device *device);

/* To standard output. Unless all, each table stops after a screenful. */
void overview_print(const struct overview *overview, bool all);

/* As JSON or YAML, one node at a time. */
int overview_write(const struct overview *overview, bool yaml, FILE *out, struct error *err);
