/* The address pools of an import. They stay drafts until the last phase, which knows the leases. */
#pragma once

#include "plugin/config/address_pool.h"
#include "plugin/import/source.h"

enum ipam_type { IPAM_NONE, IPAM_HOST_LOCAL, IPAM_WHEREABOUTS, IPAM_NV, IPAM_STATIC, IPAM_DHCP, IPAM_TYPES };

struct span_list {
	struct ip_span *items;
	size_t count;
};

struct pool_draft {
	struct address_pool pool; /* its name is borrowed, its arrays are owned, and its JSON is in keys */
	json_t *keys;             /* routes, nodeSelector and perNode, as the node config has them */
	json_t *indexes;          /* the pool's excluded_indexes */
	enum ipam_type type;
	struct source *source;         /* for notes */
	const struct network *network; /* whose own it is, or NULL */
	size_t place;                  /* among that network's pools */
	bool twin;                     /* it has the name of an earlier draft that is just like it */
	bool used;                     /* some network names it */
	bool by_node;                  /* the old IPAM gives each node a part that no range can confine */
	bool left;
};

struct import_ipam {
	struct pool_draft **drafts;
	size_t draft_count;
	struct string_set names;  /* each with the owner that has it or a right to it, as text */
	struct string_set shapes; /* what networks' drafts are apart from their names, each with the first */
	struct string_set nv_pools; /* "ippool/<name>" or "cidrpool/<name>"; no draft if it is left out */
	struct string_set networks; /* by class, each with its struct addressing */
	struct string_set written;  /* static addresses, each with its source */
	struct span_list leases;
};

/* An address as Go reads it, with or without a prefix length. Of no family if the text is NULL or none. */
struct ip ipam_ip(const char *text);
/* The same for a member. *bad is set if there is one, and it is no address. */
struct ip take_ip(struct source *source, const json_t *object, const char *key, bool *bad);

/* A pool with all the hosts of the subnet around that address. */
struct pool_draft *pool_draft_new(struct source *source, enum ipam_type type, const struct ip *subnet);
void pool_draft_free(struct pool_draft *draft);
DEFINE_DROP(pool_draft, struct pool_draft, pool_draft_free)

/* Excludes as much of the span as lies in the subnet. */
void pool_draft_exclude(struct pool_draft *draft, struct ip_span span);

/* Makes it the pool's gateway if a pool can have it. False if it lies outside the subnet. */
bool pool_draft_set_gateway(struct pool_draft *draft, const struct ip *gateway);

/* The name for an owner's pool: a label made of text and the suffix, with a hash if that is another's. */
const char *pool_draft_name(struct import *import, const char *owner, const char *text, const char *suffix);
/* Gives those networks that had a pool in earlier releases the first right to its name. */
void pool_drafts_reserve_names(struct import *import);

/* The entry of addressPools, which the caller owns. */
json_t *pool_draft_entry(const struct pool_draft *draft);

/* Checks a named draft, and on success takes it over. Its name may then be another's. */
int pool_drafts_add(struct import *import, struct pool_draft *draft, struct error *err);

/* Sorts spans and joins those that touch. Returns how many are left. */
size_t spans_join(struct ip_span *items, size_t count);
/* Joins the nearest of such spans until there are no more than most, which is at least 1. */
size_t spans_coarsen(struct ip_span *items, size_t count, size_t most);
/* The address from which that share of the span is left. */
struct ip span_share_start(const struct ip_span *span, unsigned percent);
