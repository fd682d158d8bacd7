/* Whether one node can meet a demand, and if not, the least that stands in the way.
 *
 * It searches as the scheduler does, first with every obstacle set aside, and then puts back each that the
 * search can do without. Those that remain are the cause: with them gone, the pod would fit. */
#pragma once

#include "plugin/fleet/stock.h"

/* A lower sum is a node that is nearer to taking the pod. */
enum obstacle {
	OBSTACLE_DEAD = 1,
	OBSTACLE_TAKEN = 2,
	OBSTACLE_CLOSED = 4,
	OBSTACLE_RESERVED = 8,
	OBSTACLE_CONSTRAINT = 16,
	OBSTACLE_FOREIGN = 32, /* the requests for other drivers' devices */
	OBSTACLE_TOO_FEW = 64, /* stands alone: nothing would help */
	OBSTACLE_UNKNOWN = 128 /* stands alone: the search was too long */
};

struct pick {
	size_t want;
	const struct candidate *candidate;
	unsigned obstacles;
	const struct allowance *short_of; /* or NULL */
};

struct fit {
	unsigned obstacles; /* 0 if the pod fits */
	struct pick *picks; /* what it would get without them */
	size_t pick_count;
};

/* Only the wants in active count. *effort is the number of steps that may still be spent on all nodes. */
void fit_node(const struct demand *demand, want_set active, const struct stock_node *node, int64_t *effort,
	      struct fit *ret);
void fit_clear(struct fit *fit);

/* What keeps a device from one want, were that the pod's only one. */
struct pick fit_pick(const struct demand *demand, size_t want, const struct candidate *candidate);
