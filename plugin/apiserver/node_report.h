/* What a node knows and its slices' devices cannot say, as an annotation of its first slice. It travels in
 * the write that withdraws or taints a device, takes no further right, and is absent while there is nothing
 * to tell. A node with no device left keeps an empty slice for it. docs/status.md has the format. */
#pragma once

#include "plugin/config/node_config.h"
#include "plugin/model/offer.h"

#define NODE_REPORT_KEY "nic.dra/report"

/* A device that is unhealthy or cordoned, or that is withheld although a group selects it. */
struct reported_device {
	const char *name;                 /* a shared NIC's own, not that of a slot */
	const char *unhealthy, *withheld; /* the reasons, or NULL */
	bool cordoned;
	int share_claims;
	/* If the slices do not have it: the device as those of v1 would, with its name, attributes and
	 * capacity. Otherwise NULL. */
	json_t *absent;
};

/* Counts stop at POOL_COUNT_MAX. */
struct reported_pool {
	const char *name, *subnet;
	const char *first, *last; /* the range */
	int64_t size;             /* the usable addresses; for perNode, those of one piece */
	int64_t piece_count;      /* 0 for a pool that all nodes share */
};

/* The strings are borrowed from json, and any node may have written anything into them. */
struct node_report {
	json_t *json;
	struct reported_device *devices;
	size_t device_count;
	int64_t omitted; /* how many more devices there are, for which the annotation had no room */
	struct shortfall *shortfalls;
	size_t shortfall_count;
	struct reported_pool *pools;
	size_t pool_count;
};

/* The config's pools for a node with those labels, for node_report_write(). NULL if there are none. */
json_t *node_report_pools(const struct node_config *config, const json_t *labels);

/* The annotation's text, which the caller frees, or NULL. The offers are those made of the list. */
char *node_report_write(const struct device_list *list, const struct offer *offers, size_t offer_count,
			json_t *pools);

/* text may be NULL, which is an empty report. -EBADMSG: it is no report. Clear *ret either way. */
int node_report_read(const char *text, struct node_report *ret, struct error *err);
void node_report_clear(struct node_report *report);
