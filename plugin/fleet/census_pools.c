/* How full the pools are. Their sizes come from the nodes' reports, and their use from IPAddress objects. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/apiserver/ip_labels.h"
#include "plugin/apiserver/node.h"
#include "plugin/fleet/census.h"

struct address_reading {
	struct fleet_census *census;
	struct string_set nodes; /* by the value of their label */
};

static struct census_pool *pool_named(struct fleet_census *census, const char *name)
{
	struct string_member *member = string_set_add(&census->pools, name);

	if (!member->value) {
		struct census_pool *pool = member->value = xcalloc(1, sizeof(*pool));

		pool->name = census_text(name);
	}
	return member->value;
}

static struct census_piece *piece_of(struct census_node *node, struct census_pool *pool)
{
	CENSUS_EACH(piece, node->pieces, node->piece_count) {
		if (piece->pool == pool)
			return piece;
	}

	struct census_piece *piece = APPEND(node->pieces, node->piece_count);
	piece->pool = pool;
	return piece;
}

/* While a new config spreads, nodes disagree. Boyer and Moore's vote keeps what most of them say. */
static void vote(struct census_pool *pool, const struct reported_pool *reported)
{
	struct census_pool said = { pool->name, census_text(reported->subnet), .size = reported->size,
				    .piece_count = reported->piece_count, .lead = 1 };

	if (ip_parse(reported->first, &said.first) < 0 || ip_parse(reported->last, &said.last) < 0)
		return;
	if (pool->lead == 0)
		*pool = said;
	else if (pool->subnet == said.subnet && pool->size == said.size &&
		 pool->piece_count == said.piece_count)
		pool->lead++;
	else
		pool->lead--;
}

void census_add_pools(struct fleet_census *census, struct census_node *node, const struct node_report *report)
{
	CENSUS_EACH(reported, report->pools, report->pool_count) {
		struct census_pool *pool = pool_named(census, reported->name);

		vote(pool, reported);
		if (reported->piece_count)
			piece_of(node, pool);
	}
}

/* For an object of a release that did not label them. */
static struct census_pool *pool_around(struct fleet_census *census, const char *address)
{
	struct ip ip;

	if (!address || ip_parse(address, &ip) < 0)
		return NULL;
	STRING_SET_FOREACH(member, &census->pools) {
		struct census_pool *pool = member->value;

		if (pool->subnet && ip_compare(&pool->first, &ip) <= 0 && ip_compare(&ip, &pool->last) <= 0)
			return pool;
	}
	return NULL;
}

static void add_address(void *context, const json_t *object)
{
	struct address_reading *reading = context;
	const char *subnet = json_text_in(object, "metadata.annotations", PIECE_ANNOTATION);
	const char *name = json_text_in(object, "metadata.labels", subnet ? CONFIRMED_LABEL : POOL_LABEL);
	struct census_node *node =
		string_set_value(&reading->nodes, json_text_in(object, "metadata.labels", NODE_LABEL) ?: "");
	struct census_pool *pool =
		name     ? pool_named(reading->census, name)
		: subnet ? NULL /* only asked for */
			 : pool_around(reading->census, json_text_at(object, "metadata.name"));

	if (!pool)
		return;
	if (subnet)
		pool->pieces_taken++;
	else
		pool->used++;
	if (node && subnet)
		piece_of(node, pool)->subnet = census_text(subnet);
	else if (node && pool->piece_count && ++piece_of(node, pool)->used == pool->size)
		pool->pieces_full++;
}

int census_read_addresses(struct fleet_census *census, struct error *err)
{
	static const char *const keys[] = { "metadata",      "name",           "labels",
					    "annotations",   POOL_LABEL,       NODE_LABEL,
					    CONFIRMED_LABEL, PIECE_ANNOTATION, NULL };
	AUTO_FREE char *labels = xasprintf(DRIVER_LABEL "=%s", census->fleet->driver);
	const struct fleet_query query = { "networking.k8s.io", "ipaddresses", .labels = labels, .keys = keys,
					   .metadata_only = true };
	struct address_reading reading = { census, { 0 } };

	STRING_SET_FOREACH(member, &census->nodes) {
		AUTO_FREE char *label = node_label_value(member->text);

		string_set_add(&reading.nodes, label)->value = member->value;
	}

	int rc = fleet_list(census->fleet, &query, add_address, &reading, err);
	string_set_clear(&reading.nodes);
	/* Before 1.33 there is no such API, and so no pool is in use. */
	return rc == -EOPNOTSUPP ? 0 : rc;
}
