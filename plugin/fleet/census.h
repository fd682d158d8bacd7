/* What `nicdra status` keeps of a cluster. Objects are read one at a time and boiled down to these structs,
 * since the slices of 5,000 nodes are hundreds of megabytes of JSON. */
#pragma once

#include "base/address.h"
#include "plugin/fleet/published.h"

/* Every text in a census has been through this: it is safe to print, short, and interned, so equal texts
 * are one pointer. NULL stays NULL. */
const char *census_text(const char *text);

enum census_state { CENSUS_USABLE, CENSUS_CORDONED, CENSUS_UNHEALTHY, CENSUS_WITHHELD };

/* A shared NIC is one, however many slots it has. Texts may be NULL, and figures 0, where it says nothing. */
struct census_device {
	const char *name;
	const char *rail; /* its group, or else its port; never NULL */
	const char *port; /* the name of its PF's link, or else of its own; never NULL */
	const char *model, *firmware;
	const char *reason; /* why it is unhealthy or withheld */
	int speed_mbps, pcie_width, max_mtu;
	int room, holders; /* how many claims it can take, and has */
	enum census_state state;
	bool grouped;
};

struct census_claim {
	const char *namespace, *name;
	const char **pods;
	size_t pod_count;
	struct census_claim *next;
};

/* One device of one claim. */
struct census_use {
	const struct census_claim *claim;
	const char *device;
	const char *complaint; /* what the claim's conditions have against it, or NULL */
	bool admin;            /* It has admin access, and so takes no room. */
};

struct census_pool {
	const char *name;
	const char *subnet; /* NULL if no node reports the pool. Its sizes are then unknown. */
	struct ip first, last;
	int64_t size, piece_count; /* as in struct reported_pool */
	int64_t lead;              /* how many more nodes report it so than otherwise */
	int64_t used, pieces_taken, pieces_full;
};

/* A node's part in a perNode pool. */
struct census_piece {
	struct census_pool *pool;
	const char *subnet; /* NULL if it has no piece */
	int64_t used;
};

enum census_daemon { CENSUS_NO_POD, CENSUS_POD_NOT_READY, CENSUS_POD_READY };

struct census_node {
	const char *name;
	const char *kind; /* its labels that tell kinds of machine apart; never NULL */
	const char *cpus;
	bool not_ready, matches_selector;
	enum census_daemon daemon;
	const char *daemon_pod, *daemon_trouble;

	int64_t slices_seen, slices_due, omitted;
	struct census_device *devices; /* by name */
	struct census_use *uses;
	struct census_piece *pieces;
	struct shortfall *shortfalls;
	size_t device_count, use_count, piece_count, shortfall_count;
};

enum census_part { CENSUS_NODES, CENSUS_SLICES, CENSUS_CLAIMS, CENSUS_PODS, CENSUS_ADDRESSES, CENSUS_PARTS };

extern const char *const census_part_names[CENSUS_PARTS]; /* the resources */

/* Start with only fleet set, and clear it after. */
struct fleet_census {
	struct fleet *fleet;
	struct string_set nodes, pools; /* The values are the structs. */
	struct census_claim *claims;
	const char *unread[CENSUS_PARTS]; /* why that part is missing, wholly or partly; or NULL */
};

/* Reads the whole cluster, since peers are compared. A part that cannot be read is left out, and only the
 * loss of the slices is an error, unless that is for want of a right. If all the claims cannot be read, those
 * of the namespace are, which may be NULL. */
int census_take(struct fleet_census *census, const char *namespace, struct error *err);
void census_clear(struct fleet_census *census);
bool census_is_whole(const struct fleet_census *census); /* Nothing is unread. */

/* Sets matches_selector. -EINVAL: the server refuses the selector. */
int census_select(struct fleet_census *census, const char *labels, struct error *err);

/* Adds the node if it is new. */
struct census_node *census_node(struct fleet_census *census, const char *name);
struct census_device *census_device(const struct census_node *node, const char *name); /* or NULL */

/* Whether devices is all that the node publishes. */
bool census_node_is_whole(const struct census_node *node);

#define CENSUS_EACH(item, array, count)                                                                      \
	for (__auto_type(item) = (array); (item) && (item) < (array) + (count); (item)++)

/* The steps of census_take(), in its order. */
int census_read_nodes(struct fleet_census *census, struct error *err);
int census_read_slices(struct fleet_census *census, struct error *err);
int census_read_claims(struct fleet_census *census, const char *namespace, struct error *err);
int census_read_daemons(struct fleet_census *census, struct error *err);
int census_read_addresses(struct fleet_census *census, struct error *err);
void census_add_pools(struct fleet_census *census, struct census_node *node,
		      const struct node_report *report);
