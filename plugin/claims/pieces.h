/* A pool as it is on this node: whether its nodeSelector means the node, and the node's piece of it. */
#pragma once

#include "plugin/claims/context.h"

/* Gives prepare the pool to draw from: for a perNode pool this node's piece, with its own subnet, range and
 * gateway, and otherwise a copy. *ret borrows from config. Hold the claim's lock until the record is saved:
 * the node keeps the piece for that long, and then while a record has an address in it. The caller adds the
 * pool's name to an error. -EPERM: the pool is for other nodes. -EADDRNOTAVAIL: the node has no piece. */
int pieces_pool_here(struct claims *claims, struct node_config *config, const struct address_pool *pool,
		     const struct record *record, msec_t deadline, struct address_pool *ret, struct error *err);
