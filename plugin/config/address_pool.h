/* One entry of addressPools, and the arithmetic of its addresses and pieces. */
#pragma once

#include <jansson.h>

#include "base/address.h"
#include "base/error.h"

/* Counts stop here, so of a larger IPv6 pool only the first so many addresses or pieces are chosen from. */
#define POOL_COUNT_MAX ((uint64_t)1 << 48)

/* The node config's limits: its pools, and a pool's routes and exclusions. */
enum { POOLS_MAX = 16384, POOL_ROUTES_MAX = 64, POOL_EXCLUSIONS_MAX = 4096 };

struct ip_span {
	struct ip first, last;
};

/* Sorts spans and joins those that overlap, in place. Returns how many are left. */
size_t ip_spans_merge(struct ip_span *items, size_t count);
/* The first of such spans that does not end below the address, or NULL. */
const struct ip_span *ip_spans_from(const struct ip_span *items, size_t count, const struct ip *ip);

/* All is borrowed from the node config, so a copy is as good as the original. */
struct address_pool {
	const char *name;
	struct ip subnet;
	struct ip first, last; /* the range */
	bool has_gateway;
	struct ip gateway;        /* which no pool hands out */
	const json_t *routes;     /* destinations in CIDR form, to be reached through the gateway; or NULL */
	struct ip_span *excluded; /* in order, and apart */
	size_t excluded_count;
	const json_t *rule; /* the entry's normal form */

	/* perNode. Addresses come only from a piece: see address_pool_piece(). */
	unsigned piece_prefix;    /* 0 for a pool that all nodes share */
	int64_t gateway_index;    /* -1: pieces have no gateway */
	const json_t *pinned;     /* a node's name to its piece in CIDR form; or NULL */
	struct ip_span *gateways; /* single addresses, in order, that are their pieces' gateways instead */
	size_t gateway_count;
	const json_t *excluded_indexes; /* [[first, last]] within every piece; or NULL */
};

/* From the normal form, which must outlive it. */
struct address_pool address_pool_from(const json_t *rule);
void address_pool_clear(struct address_pool *pool);

bool address_pool_admits(const struct address_pool *pool, const char *namespace);
bool address_pool_is_for_node(const struct address_pool *pool, const json_t *labels);
bool address_pool_needs_labels(const struct address_pool *pool);

/* Whether the address is in the range and not excluded. The gateway may be. */
bool address_pool_has(const struct address_pool *pool, const struct ip *ip);
bool address_pool_excludes(const struct address_pool *pool, const struct ip *ip);
/* Whether it is the gateway of the pool, or of any piece that a node could have. */
bool address_pool_has_gateway_at(const struct address_pool *pool, const struct ip *ip);

/* A usable address is in the range, not excluded, and not this pool's gateway; it may be another pool's.
 * These give the number of them; the one with that index, from 0; and the first that is not below from.
 * The last two return false if there is none. */
uint64_t address_pool_size(const struct address_pool *pool);
bool address_pool_at(const struct address_pool *pool, uint64_t index, struct ip *ret);
bool address_pool_next(const struct address_pool *pool, const struct ip *from, struct ip *ret);

/* Finds an address that both could give out, alone or within a piece. */
bool address_pools_overlap(const struct address_pool *a, const struct address_pool *b, struct ip *ret);

/* Finds two such pools of which one is perNode, and gives their places in rising order. */
bool address_pools_find_clash(const struct address_pool *pools, size_t count, size_t ret[2],
			      struct ip *ret_shared);

/* A subnet without its own address and IPv4's broadcast address. Point-to-point subnets have neither. */
struct ip_span subnet_hosts(const struct ip *subnet);

/* The rest is for perNode pools. A piece is a network with the pool's piece_prefix. */

/* The pool as a node with that piece sees it: one with the piece's subnet, range and gateway. */
struct address_pool address_pool_piece(const struct address_pool *pool, const struct ip *piece);

/* -EINVAL, and says why, unless it is one of the pool's pieces and has a usable address. */
int address_pool_check_piece(const struct address_pool *pool, const struct ip *piece, struct error *err);

struct ip address_pool_piece_around(const struct address_pool *pool, const struct ip *ip);

/* The first piece with a usable address that does not end below from. */
bool address_pool_next_piece(const struct address_pool *pool, const struct ip *from, struct ip *ret);

/* How many pieces the range touches, excluded ones too, and the one with that index. */
uint64_t address_pool_piece_count(const struct address_pool *pool);
struct ip address_pool_piece_at(const struct address_pool *pool, uint64_t index);
