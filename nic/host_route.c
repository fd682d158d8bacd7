#include "nic/host_route.h"

#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/socket.h>

#include "base/json.h"

#define STEPPING_STONE_METRIC 0xfffffff7 /* tells such a route from any of the host's */

bool host_route_gateway(const json_t *hop, struct ip *ret)
{
	uint8_t via[sizeof(struct rtvia) + sizeof(ret->bytes)];

	if (hwaddr_parse(json_text_at(hop, "via") ?: "", via, sizeof(via)) < 0)
		return ip_at(hop, "gateway", ret);
	*ret = (struct ip){ .family = AF_INET6, .prefix = 128 };
	memcpy(ret->bytes, via + sizeof(struct rtvia), sizeof(ret->bytes));
	return true;
}

/* A direct route to each of the entry's gateways. */
static json_t *stepping_stones(const json_t *entry, int index)
{
	const json_t *hops = json_at(entry, "hops");
	json_t *stones = json_array();

	for (size_t i = 0; !json_at(entry, "nexthop") && i < (json_array_size(hops) ?: 1); i++) {
		const json_t *hop = json_array_get(hops, i) ?: entry;
		struct ip gateway;

		if (host_route_gateway(hop, &gateway))
			json_array_append_new(stones, json_pack("{s:s, s:I, s:I, s:I, s:i}", "destination",
								ip_text(&gateway).text, "index",
								json_int_at(hop, "index", index), "table",
								json_int_at(entry, "table", RT_TABLE_MAIN),
								"metric", (json_int_t)STEPPING_STONE_METRIC,
								"scope", RT_SCOPE_LINK));
	}
	return stones;
}

/* The kernel wants a route to the gateway only while the entry is added. The host's may have been deleted
 * since, or may come later: with a nexthop object, or with a router's next advertisement. */
int host_route_add(struct netlink *route, enum ip_kind kind, int index, const json_t *entry,
		   struct error *err)
{
	json_auto_t *stones = stepping_stones(entry, index);
	int rc = ip_entry_add(route, kind, index, entry, err);
	struct error ignored;
	const json_t *stone;
	size_t i;

	if (rc < 0 && json_array_size(stones)) {
		json_array_foreach(stones, i, stone)
			ip_entry_add(route, IP_HOST_ROUTES, index, stone, &ignored);
		rc = ip_entry_add(route, kind, index, entry, err);
	}
	/* In any case, since an interrupted call may have left them. */
	json_array_foreach(stones, i, stone)
		ip_entry_remove(route, IP_HOST_ROUTES, index, stone, &ignored);
	return rc;
}

/* When its source goes, an IPv4 route goes too. An IPv6 route only loses the source, and cannot be given one
 * in place without replacing its equals on other links. */
int host_route_add_sourced(struct netlink *route, int index, const json_t *entry, struct error *err)
{
	json_auto_t *remnant = json_copy((json_t *)entry);
	struct ip source;
	bool ipv6 = ip_at(entry, "source", &source) && source.family == AF_INET6;

	json_object_del(remnant, "source");

	int rc = ipv6 ? ip_entry_remove(route, IP_HOST_ROUTES, index, remnant, err) : 0;

	rc = rc ?: host_route_add(route, IP_HOST_ROUTES, index, entry, err);
	if (rc < 0 && ipv6)
		host_route_add(route, IP_HOST_ROUTES, index, remnant, &(struct error){ 0 });
	return rc;
}

static int find(const json_t *routes, const json_t *entry, bool any_source)
{
	const json_t *item;
	size_t i;

	json_array_foreach(routes, i, item) {
		if (!json_equal(json_at(item, "destination"), json_at(entry, "destination")))
			continue;

		json_auto_t *one = json_copy((json_t *)item), *other = json_copy((json_t *)entry);

		json_object_del(one, "expiresSeconds");
		json_object_del(other, "expiresSeconds");
		if (any_source) {
			json_object_del(one, "source");
			json_object_del(other, "source");
		}
		if (json_equal(one, other))
			return (int)i;
	}
	return -1;
}

int host_route_find(const json_t *routes, const json_t *entry)
{
	return find(routes, entry, false);
}

int host_route_find_any_source(const json_t *routes, const json_t *entry)
{
	struct ip destination;

	return find(routes, entry,
		    ip_at(entry, "destination", &destination) && destination.family == AF_INET6);
}

json_t *host_route_on(const json_t *entry, int old_index, int index)
{
	json_t *copy = json_deep_copy(entry), *hops = json_at(copy, "hops");

	for (size_t i = 0; i <= json_array_size(hops); i++) {
		json_t *part = json_array_get(hops, i) ?: copy;

		if (json_int_at(part, "index", old_index) == old_index)
			json_object_set_new(part, "index", json_integer(index));
	}
	return copy;
}
