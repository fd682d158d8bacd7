#include "plugin/claims/piece_choice.h"

#include <inttypes.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

/* Nodes that find their first choice taken pick among so many of the next free pieces. */
#define SPREAD 256
/* Past so many pieces of deleted nodes, a new node takes one of them, so that they do not pile up. */
#define LEFT_BEHIND_MAX 128

void piece_scene_clear(struct piece_scene *scene)
{
	holdings_clear(&scene->own);
	holdings_clear(&scene->others);
	json_decref(scene->nodes);
	string_set_clear(&scene->refused);
}

json_t *piece_annotations(const json_t *node)
{
	json_t *annotations = json_object(), *value;
	const char *key;

	json_object_foreach(json_at(node, "metadata.annotations"), key, value) {
		if (text_starts_with(key, POOL_ANNOTATION) && json_is_string(value))
			json_object_set_new(annotations, key + strlen(POOL_ANNOTATION), json_copy(value));
	}
	return annotations;
}

static bool parse_piece(const json_t *value, struct ip *ret)
{
	return json_is_string(value) && ip_parse(json_string_value(value), ret) == 0;
}

static const char *pinned_to_other(const struct address_pool *pool, const char *node, const struct ip *piece)
{
	struct address_text text = ip_cidr(piece);
	const char *other;
	json_t *value;

	json_object_foreach((json_t *)pool->pinned, other, value) {
		if (text_equal(json_string_value(value), text.text) && !text_equal(other, node))
			return other;
	}
	return NULL;
}

static int check_suits(const struct address_pool *pool, const char *node, const struct ip *piece,
		       struct error *err)
{
	const char *other = pinned_to_other(pool, node, piece);

	if (other)
		return error_set(err, -EINVAL, "%s is pinned to node %s", ip_cidr(piece).text, other);
	return address_pool_check_piece(pool, piece, err);
}

bool piece_suits(const struct address_pool *pool, const char *node, const struct ip *piece)
{
	struct error ignored;

	return check_suits(pool, node, piece, &ignored) == 0;
}

int piece_assigned(const struct address_pool *pool, const char *node, const char *annotation, struct ip *ret,
		   struct error *err)
{
	struct ip example = address_pool_piece_at(pool, 0);

	if (!annotation)
		return parse_piece(json_object_get(pool->pinned, node), ret);

	int rc = ip_parse(annotation, ret) < 0
			 ? error_set(err, -EINVAL, "\"%.60s\" is not accepted; use a piece such as %s",
				     annotation, ip_cidr(&example).text)
			 : check_suits(pool, node, ret, err);
	return rc < 0 ? error_wrap(err, rc, "annotation " POOL_ANNOTATION "%s of node %s", pool->name, node)
		      : 1;
}

bool networks_overlap(const struct ip *a, const struct ip *b)
{
	return a->family == b->family && (a->prefix < b->prefix ? ip_contains(a, b) : ip_contains(b, a));
}

bool piece_is_wanted(const struct piece_scene *scene, const struct ip *piece)
{
	const char *node, *pool;
	json_t *annotations, *value;
	struct ip named;

	json_object_foreach(scene->nodes, node, annotations) {
		json_object_foreach(annotations, pool, value) {
			if (parse_piece(value, &named) && networks_overlap(&named, piece))
				return true;
		}
	}
	return false;
}

bool piece_is_left_behind(const struct piece_scene *scene, const struct holding *holding)
{
	return holding->object && scene->nodes && !json_object_get(scene->nodes, holding->node);
}

/* Networks that a choice must stay clear of. */
struct obstacles {
	struct ip_span *items;
	size_t count;
};

static void obstacles_clear(struct obstacles *obstacles)
{
	free(obstacles->items);
}

static void avoid(struct obstacles *obstacles, const struct ip *network)
{
	*APPEND(obstacles->items, obstacles->count) =
		(struct ip_span){ ip_network(network), ip_last(network) };
}

/* After ip_spans_merge(). */
static const struct ip_span *obstacle_in(const struct obstacles *obstacles, const struct ip *network)
{
	struct ip first = ip_network(network), last = ip_last(network);
	const struct ip_span *span = ip_spans_from(obstacles->items, obstacles->count, &first);

	return span && ip_compare(&span->first, &last) <= 0 ? span : NULL;
}

static struct obstacles addresses_in_use(const struct piece_scene *scene)
{
	struct obstacles addresses = { 0 };

	for (size_t i = 0; i < scene->others.count; i++) {
		if (!scene->others.items[i].object)
			avoid(&addresses, &scene->others.items[i].ip);
	}
	addresses.count = ip_spans_merge(addresses.items, addresses.count);
	return addresses;
}

static bool may_reclaim(const struct piece_scene *scene, const struct obstacles *addresses,
			const struct holding *holding)
{
	return piece_is_left_behind(scene, holding) && !obstacle_in(addresses, &holding->ip);
}

int piece_check_free(const struct piece_scene *scene, const struct ip *piece, bool reclaim, struct error *err)
{
	AUTO(obstacles_clear) struct obstacles addresses = addresses_in_use(scene);
	struct address_text text = ip_cidr(piece);
	const struct holding *rival = NULL;

	for (size_t i = 0; i < scene->others.count && !(rival && rival->object); i++) {
		const struct holding *other = &scene->others.items[i];

		if (networks_overlap(&other->ip, piece) &&
		    !(reclaim && may_reclaim(scene, &addresses, other)))
			rival = other;
	}
	if (rival && !rival->object)
		return error_set(err, -EADDRNOTAVAIL, "%s holds %s, which node %s has in use", text.text,
				 ip_text(&rival->ip).text, rival->node);
	if (rival)
		return error_set(err, -EADDRNOTAVAIL, "%s is taken: node %s has %s%s", text.text, rival->node,
				 ip_cidr(&rival->ip).text,
				 piece_is_left_behind(scene, rival)
					 ? ", and has been deleted with addresses of it still in use"
					 : "");
	if (string_set_has(&scene->refused, text.text))
		return error_set(err, -EADDRNOTAVAIL, "%s is taken by another node or driver", text.text);
	return 0;
}

/* All that is in the way but what may be reclaimed, which goes to ret_idle. */
static void find_obstacles(const struct piece_scene *scene, const struct address_pool *pool,
			   struct obstacles *ret, struct obstacles *ret_idle)
{
	AUTO(obstacles_clear) struct obstacles addresses = addresses_in_use(scene);
	const char *node;
	json_t *value;
	struct ip piece;

	for (size_t i = 0; i < scene->others.count; i++) {
		const struct holding *other = &scene->others.items[i];

		if (networks_overlap(&other->ip, &pool->subnet))
			avoid(may_reclaim(scene, &addresses, other) ? ret_idle : ret, &other->ip);
	}
	/* Pods in a piece that the node is leaving still need its gateway. */
	for (size_t i = 0; i < scene->own.count; i++) {
		if (scene->own.items[i].object)
			avoid(ret, &scene->own.items[i].ip);
	}
	json_object_foreach((json_t *)pool->pinned, node, value) {
		if (parse_piece(value, &piece))
			avoid(ret, &piece);
	}
	json_object_foreach(scene->nodes, node, value) {
		if (parse_piece(json_object_get(value, pool->name), &piece) &&
		    piece.prefix == pool->piece_prefix)
			avoid(ret, &piece);
	}
	STRING_SET_FOREACH(refused, &scene->refused) {
		if (ip_parse(refused->text, &piece) == 0)
			avoid(ret, &piece);
	}
	ret->count = ip_spans_merge(ret->items, ret->count);
	ret_idle->count = ip_spans_merge(ret_idle->items, ret_idle->count);
}

struct piece_search {
	const struct address_pool *pool;
	const struct obstacles *taken, *idle; /* The second may be NULL. */
	struct ip found[SPREAD];
	size_t count;
};

static void gather(struct piece_search *search, struct ip from, const struct ip *last)
{
	struct ip piece;

	while (search->count < SPREAD && address_pool_next_piece(search->pool, &from, &piece) &&
	       ip_compare(&piece, last) <= 0) {
		const struct ip_span *span = obstacle_in(search->taken, &piece);

		if (!span && search->idle)
			span = obstacle_in(search->idle, &piece);
		if (!span)
			search->found[search->count++] = piece;
		else if (ip_compare(&span->last, last) >= 0)
			return;
		else
			piece = address_pool_piece_around(search->pool, &span->last);
		from = ip_last(&piece);
		from = ip_add(&from, 1);
	}
}

static uint64_t scatter(const char *node, unsigned attempt)
{
	AUTO_FREE char *seed = xasprintf("%s/%u/piece", node, attempt);

	return text_hash(seed) >> 12;
}

int piece_choose(const struct piece_scene *scene, const struct address_pool *pool, unsigned attempt,
		 struct ip *ret, struct error *err)
{
	AUTO(obstacles_clear) struct obstacles taken = { 0 };
	AUTO(obstacles_clear) struct obstacles idle = { 0 };
	struct piece_search search = { pool, &taken, .idle = &idle };
	uint64_t count = address_pool_piece_count(pool);
	struct ip start = address_pool_piece_at(pool, scatter(scene->node, attempt) % count);

	find_obstacles(scene, pool, &taken, &idle);
	if (idle.count <= LEFT_BEHIND_MAX)
		gather(&search, start, &pool->last);
	if (idle.count <= LEFT_BEHIND_MAX && search.count < SPREAD)
		gather(&search, pool->first, &start);

	bool reclaims = search.count == 0 && idle.items;
	search.idle = NULL;
	for (size_t i = 0; reclaims && i < idle.count; i++)
		gather(&search, idle.items[i].first, &idle.items[i].last);
	if (search.count == 0)
		gather(&search, pool->first, &pool->last);
	if (search.count == 0)
		return error_set(err, -EADDRNOTAVAIL,
				 "it has no piece left for node %s: all %" PRIu64 " pieces of /%u in %s are "
				 "taken, assigned or excluded (see `kubectl get ipaddresses -l "
				 "nic.dra/piece-of=%s`)",
				 scene->node, count, pool->piece_prefix, ip_cidr(&pool->subnet).text,
				 pool->name);

	bool first_choice = ip_compare(&search.found[0], &start) == 0;
	*ret = search.found[first_choice ? 0 : scatter(scene->node, ~attempt) % search.count];
	return 0;
}
