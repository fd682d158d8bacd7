#include "plugin/config/address_pool.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/json.h"
#include "plugin/config/selector.h"
#include "plugin/config/values.h"

static struct ip with_prefix(const struct ip *ip, unsigned prefix)
{
	struct ip out = *ip;

	out.prefix = prefix;
	return ip_network(&out);
}

static int bit_of(const struct ip *ip, unsigned bit)
{
	return ip->bytes[bit / 8] >> (7 - bit % 8) & 1;
}

/* How many networks of that prefix length the span touches. */
static uint64_t count_networks(const struct ip_span *span, unsigned prefix)
{
	uint64_t apart = 0;

	for (unsigned bit = 0; bit < prefix && apart <= POOL_COUNT_MAX; bit++)
		apart = apart * 2 + bit_of(&span->last, bit) - bit_of(&span->first, bit);
	return MIN(apart + 1, POOL_COUNT_MAX);
}

static uint64_t span_size(const struct ip_span *span)
{
	return count_networks(span, ip_size(&span->first) * 8);
}

static struct ip_span span_from(const json_t *pair)
{
	return (struct ip_span){ value_ip(json_array_get(pair, 0)), value_ip(json_array_get(pair, 1)) };
}

static int compare_spans(const void *a, const void *b)
{
	return ip_compare(&((const struct ip_span *)a)->first, &((const struct ip_span *)b)->first);
}

size_t ip_spans_merge(struct ip_span *items, size_t count)
{
	size_t kept = 0;

	if (count == 0)
		return 0;
	qsort(items, count, sizeof(*items), compare_spans);
	for (size_t i = 1; i < count; i++) {
		if (ip_compare(&items[i].first, &items[kept].last) > 0)
			items[++kept] = items[i];
		else if (ip_compare(&items[i].last, &items[kept].last) > 0)
			items[kept].last = items[i].last;
	}
	return kept + 1;
}

struct address_pool address_pool_from(const json_t *rule)
{
	const json_t *exclude = json_at(rule, "exclude");
	struct ip_span range = span_from(json_at(rule, "range"));
	struct address_pool pool = {
		.name = json_text_at(rule, "name"),
		.subnet = value_ip(json_at(rule, "subnet")),
		.first = range.first,
		.last = range.last,
		.has_gateway = json_at(rule, "gateway") != NULL,
		.gateway = value_ip(json_at(rule, "gateway")),
		.routes = json_at(rule, "routes"),
		.rule = rule,
		.piece_prefix = (unsigned)json_int_at(rule, "perNode.prefix", 0),
		.gateway_index = json_int_at(rule, "perNode.gatewayIndex", -1),
		.pinned = json_at(rule, "perNode.pinned"),
		.excluded_indexes = json_at(rule, "perNode.excludeIndexes"),
	};
	const json_t *gateway;
	size_t index;

	json_array_foreach(json_at(rule, "perNode.gateways"), index, gateway)
		*APPEND(pool.gateways, pool.gateway_count) =
			(struct ip_span){ value_ip(gateway), value_ip(gateway) };
	pool.gateway_count = ip_spans_merge(pool.gateways, pool.gateway_count);
	for (size_t i = 0; i < json_array_size(exclude); i++)
		*APPEND(pool.excluded, pool.excluded_count) = span_from(json_array_get(exclude, i));
	pool.excluded_count = ip_spans_merge(pool.excluded, pool.excluded_count);
	return pool;
}

void address_pool_clear(struct address_pool *pool)
{
	free(pool->excluded);
	free(pool->gateways);
}

bool address_pool_admits(const struct address_pool *pool, const char *namespace)
{
	const json_t *namespaces = json_at(pool->rule, "namespaces");

	return !namespaces || json_array_has_text(namespaces, namespace);
}

bool address_pool_is_for_node(const struct address_pool *pool, const json_t *labels)
{
	return selector_rule_applies(pool->rule, labels);
}

bool address_pool_needs_labels(const struct address_pool *pool)
{
	return json_object_size(json_at(pool->rule, "nodeSelector")) > 0;
}

const struct ip_span *ip_spans_from(const struct ip_span *items, size_t count, const struct ip *ip)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (ip_compare(&items[middle].last, ip) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < count ? &items[low] : NULL;
}

/* Makes the span the gap, if it does not end below from and starts before the gap does. */
static void nearer_gap(struct ip_span *gap, const struct ip_span *span, const struct ip *from)
{
	if (span && ip_compare(from, &span->last) <= 0 &&
	    (!gap->first.family || compare_spans(span, gap) < 0))
		*gap = *span;
}

/* The first exclusion that does not end below from, with the indexes of that piece; of no family if none. */
static struct ip_span next_exclusion(const struct address_pool *pool, const struct ip *piece,
				     const struct ip *from)
{
	struct ip_span gap = { 0 };
	const json_t *pair;
	size_t i;

	nearer_gap(&gap, ip_spans_from(pool->excluded, pool->excluded_count, from), from);
	json_array_foreach(piece ? pool->excluded_indexes : NULL, i, pair) {
		const struct ip_span span = { ip_add(piece, json_integer_value(json_array_get(pair, 0))),
					      ip_add(piece, json_integer_value(json_array_get(pair, 1))) };

		nearer_gap(&gap, &span, from);
	}
	return gap;
}

bool address_pool_excludes(const struct address_pool *pool, const struct ip *ip)
{
	struct ip piece = pool->piece_prefix && ip_contains(&pool->subnet, ip)
				  ? with_prefix(ip, pool->piece_prefix)
				  : pool->subnet;
	struct ip_span gap = next_exclusion(pool, &piece, ip);

	return gap.first.family && ip_compare(&gap.first, ip) <= 0;
}

bool address_pool_has(const struct address_pool *pool, const struct ip *ip)
{
	return ip_compare(&pool->first, ip) <= 0 && ip_compare(ip, &pool->last) <= 0 &&
	       !address_pool_excludes(pool, ip);
}

/* The first unbroken run of usable addresses from there on. No pool has the highest address of its family,
 * which is not unicast, so the address after a run never wraps. */
static bool next_run(const struct address_pool *pool, struct ip from, struct ip_span *ret)
{
	const struct ip_span gateway = { pool->gateway, pool->gateway };

	if (ip_compare(&from, &pool->first) < 0)
		from = pool->first;
	while (ip_compare(&from, &pool->last) <= 0) {
		struct ip_span gap = next_exclusion(pool, pool->piece_prefix ? NULL : &pool->subnet, &from);

		nearer_gap(&gap, pool->has_gateway ? &gateway : NULL, &from);
		if (gap.first.family && ip_compare(&gap.first, &from) <= 0) {
			from = ip_add(&gap.last, 1);
			continue;
		}
		ret->first = from;
		ret->last = gap.first.family && ip_compare(&gap.first, &pool->last) <= 0
				    ? ip_before(&gap.first)
				    : pool->last;
		return true;
	}
	return false;
}

bool address_pool_next(const struct address_pool *pool, const struct ip *from, struct ip *ret)
{
	struct ip_span run;

	if (!next_run(pool, *from, &run))
		return false;
	*ret = run.first;
	ret->prefix = ip_size(ret) * 8;
	return true;
}

uint64_t address_pool_size(const struct address_pool *pool)
{
	struct ip_span run;
	uint64_t size = 0;

	for (struct ip from = pool->first; next_run(pool, from, &run); from = ip_add(&run.last, 1))
		size = MIN(size + span_size(&run), POOL_COUNT_MAX);
	return size;
}

bool address_pool_at(const struct address_pool *pool, uint64_t index, struct ip *ret)
{
	struct ip_span run;

	for (struct ip from = pool->first; next_run(pool, from, &run); from = ip_add(&run.last, 1)) {
		uint64_t size = span_size(&run);

		if (index < size) {
			*ret = ip_add(&run.first, index);
			return true;
		}
		index -= size;
	}
	return false;
}

/* What one owner gets: a piece, or else an address. */
static bool next_share(const struct address_pool *pool, const struct ip *from, struct ip *ret)
{
	if (ip_compare(from, &pool->first) < 0)
		from = &pool->first;
	return from->family == pool->subnet.family &&
	       (pool->piece_prefix ? address_pool_next_piece : address_pool_next)(pool, from, ret);
}

bool address_pools_overlap(const struct address_pool *a, const struct address_pool *b, struct ip *ret)
{
	struct ip of_a, of_b = b->subnet;

	while (next_share(a, &of_b, &of_a) && next_share(b, &of_a, &of_b)) {
		if (ip_contains(&of_a, &of_b) || ip_contains(&of_b, &of_a)) {
			*ret = of_a.prefix > of_b.prefix ? of_a : of_b;
			return true;
		}
	}
	return false;
}

static int compare_subnets(const void *a, const void *b, void *context)
{
	const struct address_pool *pools = context;
	size_t i = *(const size_t *)a, j = *(const size_t *)b;

	return ip_compare(&pools[i].subnet, &pools[j].subnet) ?: (i > j) - (i < j);
}

/* In the order of their subnets, a pool meets only those that follow it closely, and a shared pool looks
 * only at the perNode ones among them. */
bool address_pools_find_clash(const struct address_pool *pools, size_t count, size_t ret[2],
			      struct ip *ret_shared)
{
	AUTO_FREE size_t *order = xcalloc(count + 1, sizeof(*order));
	AUTO_FREE size_t *next_per_node = xcalloc(count + 1, sizeof(*next_per_node));

	for (size_t i = 0; i < count; i++)
		order[i] = i;
	qsort_r(order, count, sizeof(*order), compare_subnets, (void *)pools);
	next_per_node[count] = count;
	for (size_t i = count; i-- > 0;)
		next_per_node[i] = pools[order[i]].piece_prefix ? i : next_per_node[i + 1];
	for (size_t i = 0; i < count; i++) {
		const struct address_pool *pool = &pools[order[i]];

		for (size_t j = i; (j = pool->piece_prefix ? j + 1 : next_per_node[j + 1]) < count &&
				   ip_contains(&pool->subnet, &pools[order[j]].subnet);) {
			ret[0] = MIN(order[i], order[j]);
			ret[1] = MAX(order[i], order[j]);
			if (address_pools_overlap(&pools[ret[1]], &pools[ret[0]], ret_shared))
				return true;
		}
	}
	return false;
}

struct ip_span subnet_hosts(const struct ip *subnet)
{
	struct ip_span hosts = { *subnet, ip_last(subnet) };

	hosts.first.prefix = hosts.last.prefix = ip_size(subnet) * 8;
	if (subnet->prefix + 1 >= ip_size(subnet) * 8)
		return hosts;
	hosts.first = ip_add(&hosts.first, 1);
	if (subnet->family == AF_INET)
		hosts.last = ip_before(&hosts.last);
	return hosts;
}

struct address_pool address_pool_piece(const struct address_pool *pool, const struct ip *piece)
{
	struct address_pool view = *pool;
	struct ip_span hosts = subnet_hosts(piece);
	const struct ip_span *own = ip_spans_from(pool->gateways, pool->gateway_count, piece);

	view.subnet = *piece;
	view.piece_prefix = 0;
	if (ip_compare(&hosts.first, &view.first) > 0)
		view.first = hosts.first;
	if (ip_compare(&hosts.last, &view.last) < 0)
		view.last = hosts.last;
	view.has_gateway = pool->gateway_index >= 0;
	if (own && ip_contains(piece, &own->first)) {
		view.has_gateway = true;
		view.gateway = own->first;
	} else if (view.has_gateway) {
		view.gateway = ip_add(piece, pool->gateway_index);
		view.gateway.prefix = ip_size(piece) * 8;
	}
	return view;
}

static bool piece_is_usable(const struct address_pool *pool, const struct ip *piece)
{
	struct address_pool view = address_pool_piece(pool, piece);
	struct ip_span run;

	return next_run(&view, view.first, &run);
}

bool address_pool_has_gateway_at(const struct address_pool *pool, const struct ip *ip)
{
	if (!pool->piece_prefix)
		return pool->has_gateway && ip_compare(&pool->gateway, ip) == 0;
	if (!ip_contains(&pool->subnet, ip))
		return false;

	struct ip piece = with_prefix(ip, pool->piece_prefix);
	struct address_pool view = address_pool_piece(pool, &piece);

	return view.has_gateway && ip_compare(&view.gateway, ip) == 0 && piece_is_usable(pool, &piece);
}

int address_pool_check_piece(const struct address_pool *pool, const struct ip *piece, struct error *err)
{
	struct ip network = ip_network(piece);
	struct address_text text = ip_cidr(piece);

	if (!ip_contains(&pool->subnet, piece))
		return error_set(err, -EINVAL, "%s lies outside the subnet, %s", text.text,
				 ip_cidr(&pool->subnet).text);
	if (piece->prefix != pool->piece_prefix)
		return error_set(err, -EINVAL, "%s is not a /%u, as perNode.prefix asks", text.text,
				 pool->piece_prefix);
	if (ip_compare(&network, piece) != 0)
		return error_set(err, -EINVAL, "%s is not the start of a piece; the one around it is %s",
				 text.text, ip_cidr(&network).text);
	if (!piece_is_usable(pool, piece))
		return error_set(err, -EINVAL, "the pool's exclude or range leaves %s no address for a pod",
				 text.text);
	return 0;
}

struct ip address_pool_piece_around(const struct address_pool *pool, const struct ip *ip)
{
	return with_prefix(ip, pool->piece_prefix);
}

bool address_pool_next_piece(const struct address_pool *pool, const struct ip *from, struct ip *ret)
{
	struct ip at = with_prefix(from, pool->piece_prefix);

	while (address_pool_next(pool, &at, &at)) {
		*ret = with_prefix(&at, pool->piece_prefix);
		if (piece_is_usable(pool, ret))
			return true;
		at = ip_last(ret);
		at = ip_add(&at, 1);
	}
	return false;
}

uint64_t address_pool_piece_count(const struct address_pool *pool)
{
	return count_networks(&(struct ip_span){ pool->first, pool->last }, pool->piece_prefix);
}

struct ip address_pool_piece_at(const struct address_pool *pool, uint64_t index)
{
	struct ip piece = with_prefix(&pool->first, pool->piece_prefix);
	unsigned carry = 0;

	for (unsigned bit = pool->piece_prefix; bit-- > 0; index >>= 1, carry >>= 1) {
		unsigned was = bit_of(&piece, bit);

		carry += was + (index & 1);
		piece.bytes[bit / 8] ^= (was ^ (carry & 1)) << (7 - bit % 8);
	}
	return piece;
}
