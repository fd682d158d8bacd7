/* What an entry of addressPools may say. */
#include <netinet/in.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/address_pool.h"
#include "plugin/config/node_schema.h"
#include "plugin/config/selector.h"
#include "plugin/config/values.h"

static json_t *range_of(const struct ip *first, const struct ip *last)
{
	return json_pack("[ss]", ip_text(first).text, ip_text(last).text);
}

static json_t *parse_range(const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);
	char *end = copy, *start = strsep(&end, "-");
	struct ip first, last;

	if (strchr(text, '/') || ip_parse(text_trim(start), &first) < 0 ||
	    ip_parse(text_trim(end ?: start), &last) < 0)
		return NULL;
	return first.family == last.family && ip_compare(&first, &last) <= 0 ? range_of(&first, &last) : NULL;
}

static json_t *parse_exclusion(const char *text)
{
	json_auto_t *subnet = strchr(text, '/') ? value_subnet.parse(text) : NULL;

	if (!subnet)
		return parse_range(text);

	struct ip first = value_ip(subnet), last = ip_last(&first);
	return range_of(&first, &last);
}

/* Host bits stay, so that check_pinned() can name the piece that was meant. */
static json_t *parse_piece(const char *text)
{
	struct ip ip;

	return ip_parse(text, &ip) == 0 ? json_string(ip_cidr(&ip).text) : NULL;
}

static json_t *parse_indexes(const char *text)
{
	json_auto_t *ranges = json_array();

	return ranges_parse(text, 0, UINT32_MAX, ranges) && json_array_size(ranges) == 1
		       ? json_incref(json_array_get(ranges, 0))
		       : NULL;
}

/* Fills in the range. Each piece has network and broadcast addresses of its own, so their pool has none. */
static int check_range(const struct config_node *at, json_t *pool, struct error *err)
{
	struct ip subnet = value_ip(json_at(pool, "subnet"));
	struct ip_span hosts = json_at(pool, "perNode") ? (struct ip_span){ subnet, ip_last(&subnet) }
							: subnet_hosts(&subnet);

	if (!value_is_unicast(&hosts.first) || !value_is_unicast(&hosts.last))
		return member_fail(at, "subnet", err, "must hold only unicast addresses");
	if (!json_at(pool, "range")) {
		if (subnet.prefix == ip_size(&subnet) * 8)
			return member_fail(at, "subnet", err,
					   "holds one address; give its prefix length, such as /24");
		json_object_set_new(pool, "range", range_of(&hosts.first, &hosts.last));
	}

	const json_t *range = json_at(pool, "range");
	struct ip first = value_ip(json_array_get(range, 0)), last = value_ip(json_array_get(range, 1));

	if (ip_compare(&first, &hosts.first) < 0 || ip_compare(&last, &hosts.last) > 0)
		return member_fail(at, "range", err, "must lie within the subnet's usable addresses, %s-%s",
				   ip_text(&hosts.first).text, ip_text(&hosts.last).text);
	return 0;
}

static int check_gateway(const struct config_node *at, const struct address_pool *pool, struct error *err)
{
	const struct ip *gateway = &pool->gateway;

	if (!pool->has_gateway)
		return 0;
	if (pool->piece_prefix)
		return member_fail(at, "gateway", err,
				   "with perNode each piece has its own gateway; use perNode.gatewayIndex");
	if (!ip_contains(&pool->subnet, gateway) &&
	    !(pool->subnet.family == AF_INET6 && ip_is_ipv6_link_local(gateway)))
		return member_fail(at, "gateway", err, "must lie within the subnet, %s",
				   ip_cidr(&pool->subnet).text);
	if (ip_compare(&pool->first, gateway) == 0 && ip_compare(&pool->last, gateway) == 0)
		return member_fail(at, "range", err, "holds only the gateway; widen it");
	return 0;
}

static int check_routes(const struct config_node *at, const struct address_pool *pool, struct error *err)
{
	struct config_node routes = config_node_member(at, "routes");

	for (size_t i = 0; i < json_array_size(pool->routes); i++) {
		struct config_node item = config_node_item(&routes, i);
		const json_t *route = json_array_get(pool->routes, i);
		struct ip destination = value_ip(route);

		if (!pool->has_gateway && pool->gateway_index < 0 && !pool->gateway_count)
			return config_node_fail(&routes, err, "these lead through the pool's gateway; add %s",
						pool->piece_prefix ? "perNode.gatewayIndex" : "gateway");
		if (destination.family != pool->subnet.family)
			return config_node_fail(&item, err, "%s is not of the family of the subnet, %s",
						ip_cidr(&destination).text, ip_cidr(&pool->subnet).text);
		for (size_t j = 0; j < i; j++) {
			if (json_equal(route, json_array_get(pool->routes, j)))
				return config_node_fail(&item, err, "%s is in the list twice",
							ip_cidr(&destination).text);
		}
	}
	return 0;
}

static int check_exclusions(const struct config_node *at, const struct address_pool *pool, struct error *err)
{
	struct config_node exclude = config_node_member(at, "exclude");
	json_t *span;
	size_t index;

	json_array_foreach(json_at(pool->rule, "exclude"), index, span) {
		struct config_node item = config_node_item(&exclude, index);
		struct ip first = value_ip(json_array_get(span, 0)), last = value_ip(json_array_get(span, 1));

		if (!ip_contains(&pool->subnet, &first) || !ip_contains(&pool->subnet, &last))
			return config_node_fail(&item, err, "must lie within the subnet, %s",
						ip_cidr(&pool->subnet).text);
	}
	return 0;
}

static int check_piece_shape(const struct config_node *at, const struct address_pool *pool, struct error *err)
{
	unsigned bits = ip_size(&pool->subnet) * 8, host_bits = bits - pool->piece_prefix;

	if (pool->piece_prefix > bits)
		return member_fail(at, "prefix", err, "an IPv4 prefix length is at most 32");
	if (pool->piece_prefix < pool->subnet.prefix)
		return member_fail(at, "prefix", err, "a piece of /%u is larger than the subnet, %s",
				   pool->piece_prefix, ip_cidr(&pool->subnet).text);
	if (pool->gateway_index < 0 || host_bits > 32)
		return 0;

	long long last = (1LL << host_bits) - 1;
	if (pool->gateway_index > last)
		return member_fail(at, "gatewayIndex", err,
				   "lies outside a piece of /%u, whose addresses count from 0 to %lld",
				   pool->piece_prefix, last);
	if (host_bits == 0)
		return member_fail(at, "gatewayIndex", err,
				   "leaves a piece of /%u no address for a pod; use /%u", bits, bits - 1);
	if (pool->subnet.family == AF_INET && host_bits > 1 && pool->gateway_index == last)
		return member_fail(at, "gatewayIndex", err, "is the broadcast address of a piece of /%u",
				   pool->piece_prefix);
	return 0;
}

static int check_piece_gateways(const struct config_node *at, const struct address_pool *pool,
				struct error *err)
{
	for (size_t i = 0; i < pool->gateway_count; i++) {
		const struct ip *gateway = &pool->gateways[i].first;

		if (!ip_contains(&pool->subnet, gateway))
			return member_fail(at, "gateways", err, "%s lies outside the subnet, %s",
					   ip_text(gateway).text, ip_cidr(&pool->subnet).text);

		struct ip piece = address_pool_piece_around(pool, gateway);
		if (i > 0 && ip_contains(&piece, &pool->gateways[i - 1].first))
			return member_fail(at, "gateways", err, "the piece %s has two; it can have one",
					   ip_cidr(&piece).text);
	}
	return 0;
}

/* The search for a usable piece counts on this: it would try every one of them. */
static int check_excluded_indexes(const struct config_node *at, const struct address_pool *pool,
				  struct error *err)
{
	const struct address_pool bare = { .first = pool->subnet,
					   .last = ip_last(&pool->subnet),
					   .gateway_index = pool->gateway_index,
					   .excluded_indexes = pool->excluded_indexes };
	struct ip piece = address_pool_piece_around(pool, &pool->subnet), any;
	struct address_pool view = address_pool_piece(&bare, &piece);
	size_t host_bits = ip_size(&piece) * 8 - piece.prefix, i;
	const json_t *pair;

	json_array_foreach(pool->excluded_indexes, i, pair) {
		if (host_bits < 32 && json_integer_value(json_array_get(pair, 1)) >> host_bits)
			return member_fail(at, "excludeIndexes", err,
					   "the addresses of a piece of /%u count from 0 to %lld",
					   piece.prefix, (1LL << host_bits) - 1);
	}
	return address_pool_next(&view, &piece, &any)
		       ? 0
		       : member_fail(at, "excludeIndexes", err, "leaves a piece no address for a pod");
}

static int check_pinned(const struct config_node *at, const struct address_pool *pool, struct error *err)
{
	struct config_node pinned = config_node_member(at, "pinned");
	json_auto_t *owners = json_object();
	const char *node;
	json_t *value;

	json_object_foreach((json_t *)pool->pinned, node, value) {
		const char *text = json_string_value(value);
		const char *other = json_string_value(json_object_get(owners, text));
		struct ip piece = value_ip(value);
		struct error cause;

		if (address_pool_check_piece(pool, &piece, &cause) < 0)
			return member_fail(&pinned, node, err, "%s", cause.text);
		if (other)
			return member_fail(&pinned, node, err,
					   "%s is pinned to %s too; a piece is for one node", text, other);
		json_object_set_new(owners, text, json_string(node));
	}
	return 0;
}

static int check_pool(const struct config_node *at, json_t *rule, struct error *err)
{
	struct config_node per_node = config_node_member(at, "perNode");
	int rc = check_range(at, rule, err);
	AUTO(address_pool_clear) struct address_pool pool = address_pool_from(rule);
	struct ip any;

	rc = rc ?: check_gateway(at, &pool, err);
	rc = rc ?: check_routes(at, &pool, err);
	rc = rc ?: check_exclusions(at, &pool, err);
	if (rc == 0 && pool.piece_prefix) {
		rc = check_piece_shape(&per_node, &pool, err);
		rc = rc ?: check_piece_gateways(&per_node, &pool, err);
		rc = rc ?: check_excluded_indexes(&per_node, &pool, err);
	}
	if (rc < 0)
		return rc;
	if (!(pool.piece_prefix ? address_pool_next_piece : address_pool_next)(&pool, &pool.first, &any))
		return member_fail(at, pool.excluded ? "exclude" : "range", err,
				   "leaves the pool no address for a pod");
	return check_pinned(&per_node, &pool, err);
}

/* Addresses are reserved one by one, so shared pools may overlap. A piece is wholly one node's. */
int node_schema_check_pools(const struct config_node *at, const json_t *rules, struct error *err)
{
	AUTO_FREE struct address_pool *pools = NULL;
	size_t count = 0, pair[2];
	struct ip shared;
	int rc = 0;

	for (size_t i = 0; i < json_array_size(rules); i++)
		*APPEND(pools, count) = address_pool_from(json_array_get(rules, i));
	if (count && address_pools_find_clash(pools, count, pair, &shared)) {
		struct config_node item = config_node_item(at, pair[1]);

		rc = member_fail(&item, "subnet", err,
				 "pool %s has %s too, and a perNode pool shares no address; "
				 "exclude the overlap from one of them",
				 pools[pair[0]].name, ip_text(&shared).text);
	}
	for (size_t i = 0; i < count; i++)
		address_pool_clear(&pools[i]);
	return rc;
}

static const struct field per_node_fields[] = {
	{ "prefix", .type = INTEGER(1, 128), .required = true },
	{ "gatewayIndex", .type = INTEGER(0, UINT32_MAX) },
	{ "pinned",
	  .type = MAP(&selector_node_name, TEXT(parse_piece, "a piece of the subnet, such as 192.0.2.6/31"),
		      NODES_MAX) },
	{ "gateways", .type = LIST(&value_host_ip, NODES_MAX) },
	{ "excludeIndexes",
	  .type = LIST(TEXT(parse_indexes, "an index or a range of them, such as 0-9"), 64) },
	{ 0 },
};

static const struct field pool_fields[] = {
	{ "name", .type = &value_label, .required = true },
	{ "subnet", .type = &value_subnet, .required = true },
	{ "range", .type = TEXT(parse_range, "a first and a last address, such as 192.0.2.10-192.0.2.250") },
	{ "gateway", .type = &value_host_ip },
	{ "perNode", .type = TYPE(.read = schema_object, .fields = per_node_fields, .never_blank = true) },
	{ "routes", .type = LIST(&value_subnet, POOL_ROUTES_MAX) },
	{ "exclude",
	  .type = LIST(TEXT(parse_exclusion, "an address, a range such as 192.0.2.1-192.0.2.9, or a "
					     "network with no host bits set"),
		       POOL_EXCLUSIONS_MAX) },
	{ "namespaces", .type = &node_schema_namespaces },
	{ "nodeSelector", .type = &selector_of_nodes },
	{ 0 },
};

const struct type node_schema_pool = { .read = schema_object, .fields = pool_fields, .check = check_pool };
