/* Which piece of a pool a node may have, given what the cluster shows. It makes no request. */
#pragma once

#include "base/string_set.h"
#include "plugin/apiserver/piece_reservation.h"
#include "plugin/config/address_pool.h"

#define POOL_ANNOTATION "pool.nic.dra/"

struct piece_scene {
	const char *node;
	struct holdings own, others;
	json_t *nodes;             /* the other Nodes by name, each with its pool annotations by pool */
	struct string_set refused; /* pieces that turned out to be taken since others was listed */
};

void piece_scene_clear(struct piece_scene *scene);

/* A Node's pool annotations by the pool's name, as a new object. */
json_t *piece_annotations(const json_t *node);

/* Returns 1 and the piece that the annotation, which may be NULL, or else the config gives the node; 0 if it
 * is free to choose; or -EINVAL. */
int piece_assigned(const struct address_pool *pool, const char *node, const char *annotation, struct ip *ret,
		   struct error *err);

/* Whether it is one of the pool's pieces, and pinned to no other node. */
bool piece_suits(const struct address_pool *pool, const char *node, const struct ip *piece);

bool networks_overlap(const struct ip *a, const struct ip *b);

/* Whether another Node's annotation names a network that overlaps the piece. */
bool piece_is_wanted(const struct piece_scene *scene, const struct ip *piece);

/* Whether it is the piece of a Node that has been deleted. Its addresses may still be in use. */
bool piece_is_left_behind(const struct piece_scene *scene, const struct holding *holding);

/* -EADDRNOTAVAIL, and says whose, if another node has any part of the piece. With reclaim, pieces that were
 * left behind and have no address in use do not count. */
int piece_check_free(const struct piece_scene *scene, const struct ip *piece, bool reclaim,
		     struct error *err);

/* A piece that nobody has or is assigned, or failing that one that was left behind. Nodes spread out, and
 * each attempt of one node tries elsewhere. -EADDRNOTAVAIL: there is none. */
int piece_choose(const struct piece_scene *scene, const struct address_pool *pool, unsigned attempt,
		 struct ip *ret, struct error *err);
