/* Makes the pieces that this node holds in the cluster those that the config and its Node ask for.
 *
 * Nothing is remembered on the disk, so a round may be cut short anywhere, and the next goes on from what the
 * API server shows. */
#pragma once

#include "plugin/claims/claims.h"

struct piece_outcome {
	const struct address_pool *pool;
	int rc; /* 0 if the node has the piece; -EPERM: the pool is for other nodes; -ESTALE: go again */
	struct ip piece;
	struct error err;
};

struct piece_settlement {
	struct node_config *config;
	json_t *terms;                  /* piece_terms_of() the Node */
	struct piece_outcome *outcomes; /* one for each perNode pool */
	size_t count;
	bool leaving; /* The node still holds a piece that it no longer draws from. */
};

void piece_settlement_free(struct piece_settlement *settlement); /* Accepts NULL. */
DEFINE_DROP(piece_settlement, struct piece_settlement, piece_settlement_free)

/* By the pool's name; NULL if there is none. settlement may be NULL. */
const struct piece_outcome *piece_outcome_of(const struct piece_settlement *settlement, const char *pool);

/* All of a Node that matters to its pieces, as a new object. */
json_t *piece_terms_of(const struct node_config *config, const json_t *node);

/* One pool's trouble is in its outcome, and holds up no other. before is the last settlement, or NULL. */
int piece_settle(const struct claims_options *options, struct node_config *config, const json_t *node,
		 const struct piece_settlement *before, msec_t deadline, struct piece_settlement **ret,
		 struct error *err);
