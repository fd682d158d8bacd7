/* How much of each address pool this node has. It asks nothing of the API server. */
#pragma once

#include "plugin/claims/claims.h"

struct pool_use {
	const struct address_pool *pool; /* borrowed from the config */
	uint64_t size;                   /* of the pool; for a perNode pool, of the node's piece */
	struct string_set addresses;     /* those that the node's claims have */
	bool has_piece;
};

struct pool_uses {
	struct pool_use *items;
	size_t count;
};

/* Any thread. A perNode pool is left out if it is for other nodes, or the node has yet to try for a piece,
 * as when claims is NULL. */
struct pool_uses pool_uses_new(struct claims *claims, const struct node_config *config);
void pool_uses_add(struct pool_uses *uses, const struct node_config *config, const struct record *record);
void pool_uses_clear(struct pool_uses *uses);
