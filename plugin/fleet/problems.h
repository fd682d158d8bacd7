/* What is wrong in a census. docs/status.md has the kinds, whose names are a contract. */
#pragma once

#include "plugin/fleet/census.h"
#include "plugin/fleet/terminal.h"

/* The worst first. */
enum problem_kind {
	PROBLEM_VANISHED,
	PROBLEM_CLAIM,
	PROBLEM_UNHEALTHY,
	PROBLEM_NODE_NOT_READY,
	PROBLEM_NO_DAEMON,
	PROBLEM_SHORTFALL,
	PROBLEM_POOL_FULL,
	PROBLEM_NO_PIECE,
	PROBLEM_FIRST_WARNING,
	PROBLEM_WITHHELD = PROBLEM_FIRST_WARNING,
	PROBLEM_INCOMPLETE,
	PROBLEM_FEWER_DEVICES,
	PROBLEM_SPEED,
	PROBLEM_PCIE_WIDTH,
	PROBLEM_MTU,
	PROBLEM_POOL_NEARLY_FULL,
	PROBLEM_MODEL,
	PROBLEM_FIRMWARE,
	PROBLEM_KINDS,
};

extern const char *const problem_kind_names[PROBLEM_KINDS];

/* Texts are a census's. */
struct fleet_problem {
	enum problem_kind kind;
	const struct census_node *node; /* NULL for a pool's */
	const char *rail, *port;        /* or NULL */
	const struct census_pool *pool; /* or NULL */
	const char *text;
	const struct census_claim *claim; /* the first of those that it hurts, or NULL */
	int claim_count;
};

struct fleet_problems {
	struct fleet_problem *items;
	size_t count;
};

/* All of the cluster's, those that hurt a claim first, and then by kind and node. Clear the result. */
struct fleet_problems problems_find(const struct fleet_census *census);
void problems_clear(struct fleet_problems *problems);

/* Orders two problems by how bad they are. */
int problem_compare(const struct fleet_problem *a, const struct fleet_problem *b);

/* Adds the problem with that text. The result is good until the next is added. */
struct fleet_problem *problem_add(struct fleet_problems *problems, struct fleet_problem problem,
				  const char *format, ...) PRINTF_LIKE(3, 4);
