/* host-local gives a pod one address from each set of ranges, so each set becomes a pool. */
#include <inttypes.h>

#include "plugin/import/addresses/ipam_readers.h"

struct local_range {
	struct ip subnet, gateway;
	struct ip_span span;
};

static bool read_range(struct source *plugin, const json_t *range, struct local_range *ret)
{
	bool bad = false;
	struct ip subnet = take_ip(plugin, range, "subnet", &bad),
		  gateway = take_ip(plugin, range, "gateway", &bad);
	struct ip first = take_ip(plugin, range, "rangeStart", &bad),
		  last = take_ip(plugin, range, "rangeEnd", &bad);

	ret->subnet = ip_network(&subnet);
	ret->span = subnet_hosts(&ret->subnet);
	ret->gateway = gateway.family ? gateway : ip_add(&ret->subnet, 1);
	bad |= (first.family && !ip_contains(&subnet, &first)) ||
	       (last.family && !ip_contains(&subnet, &last));
	if (first.family && ip_compare(&first, &ret->span.first) > 0)
		ret->span.first = first;
	if (last.family && ip_compare(&last, &ret->span.last) < 0)
		ret->span.last = last;
	if (subnet.family && subnet.prefix + 2 <= ip_size(&subnet) * 8 && !bad &&
	    ip_compare(&ret->span.first, &ret->span.last) <= 0)
		return true;
	source_left(plugin,
		    "the range in \"%.60s\" is left out, since host-local would refuse its subnet, "
		    "rangeStart, rangeEnd or gateway",
		    json_string_value(source_peek(plugin, range, "subnet")) ?: "");
	return false;
}

/* One pool spans the ranges, and excludes what lies between them. */
static void add_set(struct addressing *addressing, const struct local_range *range, struct ip_span *spans,
		    size_t count)
{
	struct pool_draft *draft = pool_draft_new(addressing->plugin, IPAM_HOST_LOCAL, &range->subnet);
	size_t before = addressing->pool_count;

	count = spans_join(spans, count);
	draft->pool.first = spans[0].first;
	draft->pool.last = spans[count - 1].last;
	for (size_t i = 1; i < count; i++)
		pool_draft_exclude(
			draft, (struct ip_span){ ip_add(&spans[i - 1].last, 1), ip_before(&spans[i].first) });
	pool_draft_set_gateway(draft, &range->gateway);
	addressing_add_gateway(addressing, &range->gateway);
	addressing_add_pool(addressing, draft);
	/* A larger range is enough for any cluster. */
	if (addressing->pool_count > before &&
	    address_pool_size(&addressing->pools[before]->pool) < UINT32_MAX)
		source_advise(addressing->plugin,
			      "host-local gave every node the whole range, and the %" PRIu64
			      " addresses of pool %s must now serve the whole cluster",
			      address_pool_size(&addressing->pools[before]->pool),
			      addressing->pools[before]->pool.name);
}

static void read_set(struct addressing *addressing, const json_t *set)
{
	AUTO_FREE struct ip_span *spans = NULL;
	struct local_range first = { 0 }, range;
	size_t count = 0;

	for (size_t i = 0; i < (json_is_array(set) ? json_array_size(set) : 1); i++) {
		if (!read_range(addressing->plugin, json_is_array(set) ? json_array_get(set, i) : set,
				&range))
			continue;
		if (count == 0)
			first = range;
		if (ip_compare(&range.subnet, &first.subnet) == 0 &&
		    range.subnet.prefix == first.subnet.prefix &&
		    ip_compare(&range.gateway, &first.gateway) == 0)
			*APPEND(spans, count) = range.span;
		else
			source_left(addressing->plugin,
				    "the range %s-%s is left out, since a pool has one subnet and one "
				    "gateway; it keeps those of the set's first range",
				    ip_text(&range.span.first).text, ip_text(&range.span.last).text);
	}
	if (count > 0)
		add_set(addressing, &first, spans, count);
}

bool host_local_read(struct addressing *addressing)
{
	struct source *plugin = addressing->plugin;
	const json_t *sets = take_list(plugin, addressing->ipam, "ranges"), *set;
	size_t i;

	take_ignored(plugin, addressing->ipam, "dataDir name");
	if (source_peek(plugin, addressing->ipam, "subnet"))
		read_set(addressing, addressing->ipam);
	else if (json_array_size(sets) == 0)
		source_left(plugin, "ipam names no subnet, so the pod gets no address");
	json_array_foreach(sets, i, set)
		read_set(addressing, set);
	addressing_read_routes(addressing);
	return true;
}
