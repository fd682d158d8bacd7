/* A pool as it is on this node: whether its nodeSelector means the node, and the node's piece of it.
 *
 * Routers must know a piece before its first pod, so a thread takes the pieces as soon as the config has a
 * perNode pool, and follows the config, the Node and the pieces' objects from then on. */
#pragma once

#include "plugin/claims/context.h"

/* Sends nothing and starts no thread. */
struct pieces *pieces_new(struct claims *claims);
void pieces_free(struct pieces *pieces); /* Accepts NULL. */

/* One thread only. The inventory may have a new config. */
void pieces_notice_config(struct pieces *pieces, struct node_config *config);

/* Gives prepare the pool to draw from: for a perNode pool this node's piece, with its own subnet, range and
 * gateway, and otherwise a copy. *ret borrows from the pool. The caller adds the pool's name to an error.
 * -EPERM: the pool is for other nodes. -EADDRNOTAVAIL: no piece is to be had. */
int pieces_pool_here(struct pieces *pieces, const struct address_pool *pool, msec_t deadline,
		     struct address_pool *ret, struct error *err);

/* The same for a perNode pool, as the last round left it, without asking or waiting. -EAGAIN: no round has
 * dealt with this config's pool. */
int pieces_last_known(struct pieces *pieces, const struct address_pool *pool, struct address_pool *ret);

/* Call this once the record's addresses are reserved. It fails unless the node still has the pieces that they
 * lie in. A node that takes a piece looks for reserved addresses afterwards, so one of the two sees the
 * other. */
int pieces_confirm(struct pieces *pieces, const struct node_config *config, const struct record *record,
		   msec_t deadline, struct error *err);
