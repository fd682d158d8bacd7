/* One entry of addressPools. */
#include <netinet/in.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/node_config.h"
#include "plugin/config/node_schema.h"
#include "plugin/config/values.h"

bool address_pool_has(const struct address_pool *pool, const struct ip *ip)
{
	return ip_compare(&pool->first, ip) <= 0 && ip_compare(ip, &pool->last) <= 0;
}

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

/* Leaves out the network's own address, and IPv4's broadcast address. Point-to-point subnets have neither. */
static void usable_range(const struct ip *subnet, struct ip *ret_first, struct ip *ret_last)
{
	*ret_first = *subnet;
	*ret_last = ip_last(subnet);
	if (subnet->prefix + 1 >= ip_size(subnet) * 8)
		return;
	*ret_first = ip_add(subnet, 1);
	if (subnet->family == AF_INET)
		ret_last->bytes[3]--;
}

static bool is_ipv6_link_local(const struct ip *ip)
{
	return ip->family == AF_INET6 && ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

static int check_pool(const struct config_node *at, json_t *pool, struct error *err)
{
	struct ip subnet = value_ip(json_at(pool, "subnet")), gateway = value_ip(json_at(pool, "gateway"));
	struct ip lowest, highest;

	usable_range(&subnet, &lowest, &highest);
	if (!value_is_unicast(&lowest) || !value_is_unicast(&highest))
		return member_fail(at, "subnet", err, "must hold only unicast addresses");
	if (!json_at(pool, "range")) {
		if (subnet.prefix == ip_size(&subnet) * 8)
			return member_fail(at, "subnet", err,
					   "holds one address; give its prefix length, such as /24");
		json_object_set_new(pool, "range", range_of(&lowest, &highest));
	}

	const json_t *range = json_at(pool, "range");
	struct ip first = value_ip(json_array_get(range, 0)), last = value_ip(json_array_get(range, 1));

	if (ip_compare(&first, &lowest) < 0 || ip_compare(&last, &highest) > 0)
		return member_fail(at, "range", err, "must lie within the subnet's usable addresses, %s-%s",
				   ip_text(&lowest).text, ip_text(&highest).text);
	if (!gateway.family)
		return 0;
	if (!ip_contains(&subnet, &gateway) && !(subnet.family == AF_INET6 && is_ipv6_link_local(&gateway)))
		return member_fail(at, "gateway", err, "must lie within the subnet, %s",
				   ip_cidr(&subnet).text);
	if (ip_compare(&first, &gateway) == 0 && ip_compare(&last, &gateway) == 0)
		return member_fail(at, "range", err, "holds only the gateway; widen it");
	return 0;
}

static const struct field pool_fields[] = {
	{ "name", .type = &value_label, .required = true },
	{ "subnet", .type = &value_subnet, .required = true },
	{ "range", .type = TEXT(parse_range, "a first and a last address, such as 192.0.2.10-192.0.2.250") },
	{ "gateway", .type = &value_host_ip },
	{ 0 },
};

const struct type node_schema_pool = { .read = schema_object, .fields = pool_fields, .check = check_pool };
