/* interface.inherit: what the pod gets of a snapshot of nic/link_snapshot.h. Nothing in the pod renews a
 * lease or a route, and the host's other links, nexthop objects and VRFs are not there. */
#include <linux/rtnetlink.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/ip_config.h"

#define IPV6_MIN_MTU 1280

static bool rule_belongs(const json_t *rule, const json_t *snapshot)
{
	const char *name = json_text_at(snapshot, "link.name");
	const char *iif = json_text_at(rule, "iif"), *oif = json_text_at(rule, "oif");
	json_int_t table = json_int_at(rule, "table", 0);
	const json_t *entry;
	struct ip address, other;
	size_t i;

	if (text_equal(iif, name) || text_equal(oif, name))
		return true;
	if (oif || (iif && !text_equal(iif, "lo")))
		return false;
	json_array_foreach(json_at(snapshot, "addresses"), i, entry)
		if (ip_own_address(entry, &address) && ip_rule_is_from(rule, &address))
			return true;
	if (table == RT_TABLE_MAIN || table == RT_TABLE_LOCAL || table == RT_TABLE_DEFAULT)
		return false;
	json_array_foreach(json_at(snapshot, "routes"), i, entry)
		if (ip_route_table(entry) == table && ip_at(entry, "destination", &other) &&
		    other.family == json_int_at(rule, "family", AF_INET))
			return true;
	return false;
}

json_t *ip_config_rules_of_link(const json_t *rules, const json_t *snapshot)
{
	json_t *own = json_array(), *rule;
	size_t i;

	json_array_foreach(rules, i, rule)
		if (rule_belongs(rule, snapshot))
			json_array_append(own, rule);
	return own;
}

static const char *claimed_sysctl(const struct ip_config *config, const char *key)
{
	return json_string_value(json_object_get(config->settings->interface.sysctls, key));
}

static bool has_ipv6(const struct ip_config *config)
{
	int mtu = config->settings->interface.mtu;

	return (mtu < 0 || mtu >= IPV6_MIN_MTU) &&
	       text_equal(claimed_sysctl(config, "net.ipv6.conf.IFNAME.disable_ipv6") ?: "0", "0");
}

/* What a router gave is left out if the claim wants none of it, or has the pod ask for itself. */
static json_t *with_advertised(const struct ip_config *config, const char *key, const char *advertised_key)
{
	json_t *all = json_array();

	json_array_extend(all, json_at(config->original->snapshot, key));
	if (!config->settings->interface.slaac &&
	    !text_equal(claimed_sysctl(config, "net.ipv6.conf.IFNAME.accept_ra"), "0"))
		json_array_extend(all, json_at(config->original->snapshot, advertised_key));
	return all;
}

/* A router may give out a prefix for addresses, and say that it is not on the link. */
static bool is_on_link(const struct ip_config *config, const struct ip *address)
{
	json_auto_t *routes = with_advertised(config, "routes", "advertisedRoutes");
	struct ip subnet = ip_network(address);
	const json_t *route;
	size_t i;

	json_array_foreach(routes, i, route)
		if (text_equal(json_text_at(route, "destination"), ip_cidr(&subnet).text) &&
		    !json_at(route, "gateway"))
			return true;
	return false;
}

static void inherit_address(struct ip_config *config, const json_t *entry, const struct ip *own)
{
	json_auto_t *copy = json_copy((json_t *)entry);

	if (json_at(entry, "duplicate"))
		return;
	if (json_at(entry, "slaac") && !is_on_link(config, own))
		json_object_set_new(copy, "flags",
				    json_integer(json_int_at(copy, "flags", 0) | IFA_F_NOPREFIXROUTE));
	if (json_int_at(entry, "preferredSeconds", 0)) /* One that is deprecated stays so. */
		json_object_del(copy, "preferredSeconds");
	json_object_del(copy, "validSeconds");
	json_object_del(copy, "label"); /* It has the link's old name. */
	json_object_del(copy, "protocol");
	json_object_del(copy, "slaac");
	ip_config_add_address(config, copy);
}

/* The kernel lists IPv6 addresses newest first, and of equals it prefers the first as a source. */
static void inherit_addresses(struct ip_config *config)
{
	json_auto_t *all = with_advertised(config, "addresses", "advertisedAddresses");
	struct ip own;

	for (size_t i = 0; i < json_array_size(all); i++)
		if (ip_own_address(json_array_get(all, i), &own) && own.family == AF_INET)
			inherit_address(config, json_array_get(all, i), &own);
	for (size_t i = has_ipv6(config) ? json_array_size(all) : 0; i-- > 0;)
		if (ip_own_address(json_array_get(all, i), &own) && own.family == AF_INET6)
			inherit_address(config, json_array_get(all, i), &own);
}

static const json_t *nexthop_of(const json_t *snapshot, const json_t *id)
{
	const json_t *nexthop;
	size_t i;

	json_array_foreach(json_at(snapshot, "nexthops"), i, nexthop)
		if (json_equal(json_at(nexthop, "id"), id))
			return nexthop;
	return NULL;
}

/* The hop that a route of that family has through a nexthop object. */
static json_t *hop_of(const json_t *nexthop, int family)
{
	static const char *const keys[] = { "gateway", "onlink", "encapType", "encap" };
	const struct rtvia header = { .rtvia_family = AF_INET6 };
	json_t *hop = json_object();
	struct ip gateway;
	uint8_t via[sizeof(header) + sizeof(gateway.bytes)];

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		json_object_set(hop, keys[i], json_at(nexthop, keys[i]));
	if (ip_at(hop, "gateway", &gateway) && gateway.family != family) {
		memcpy(via, &header, sizeof(header));
		memcpy(via + sizeof(header), gateway.bytes, sizeof(gateway.bytes));
		json_set_text(hop, "via", hwaddr_text(via, sizeof(via)).text);
		json_object_del(hop, "gateway");
	}
	return hop;
}

/* Does what the kernel leaves undone with nexthop_compat_mode off. Returns whether a hop is the link's. */
static bool spell_out(json_t *route, const json_t *snapshot, int family)
{
	const json_t *nexthop = nexthop_of(snapshot, json_at(route, "nexthop")), *id;
	json_auto_t *ids =
		json_incref(json_at(nexthop, "members")) ?: json_pack("[O?]", json_at(nexthop, "id"));
	size_t i;

	json_array_foreach(ids, i, id)
		if (nexthop_of(snapshot, id))
			json_array_append_new(json_ensure_array(route, "hops"),
					      hop_of(nexthop_of(snapshot, id), family));
	json_object_del(route, "index");
	return json_at(route, "hops");
}

/* Where the host spreads a route over several links, replies come back on any of them. */
static bool is_spread(const json_t *route, const json_t *snapshot)
{
	const json_t *nexthop = nexthop_of(snapshot, json_at(route, "nexthop")), *hop;
	size_t i;

	json_array_foreach(json_at(nexthop ?: route, "hops"), i, hop)
		if (json_at(hop, "index"))
			return true;
	return false;
}

static bool has_ipv4_address(const struct ip_config *config)
{
	struct ip first;

	return ip_own_address(json_array_get(config->entries[IP_ADDRESSES], 0), &first) &&
	       first.family == AF_INET;
}

static void inherit_route(struct ip_config *config, const json_t *saved)
{
	const json_t *snapshot = config->original->snapshot;
	json_auto_t *whole = json_deep_copy(saved);
	struct ip destination;

	if (!ip_at(saved, "destination", &destination) ||
	    (destination.family == AF_INET6 && !has_ipv6(config)) ||
	    (json_at(saved, "index") && !spell_out(whole, snapshot, destination.family)))
		return;

	json_auto_t *route = ip_route_lasting_copy(whole);
	json_object_del(route, "nexthop");
	json_object_set_new(route, "copied", json_true());
	if (ip_route_table(route) == json_int_at(snapshot, "masterPort.table", 0))
		json_object_del(route, "table");
	if (ip_route_is_default(route) && ip_route_table(route) == RT_TABLE_MAIN)
		json_object_set_new(
			route, "metric",
			json_integer(MIN(json_int_at(route, "metric", 0) + IP_CONFIG_DEFAULT_PENALTY,
					 UINT32_MAX)));
	/* The router's next advertisement would add it again, as an equal of the pod's own. */
	if (ip_route_is_default(route) && destination.family == AF_INET6 &&
	    !config->settings->interface.slaac)
		json_set_text(config->default_sysctls, "net.ipv6.conf.IFNAME.accept_ra_defrtr", "0");
	/* Loose filtering drops all that comes to a link without an address. */
	if (destination.family == AF_INET && is_spread(saved, snapshot) && has_ipv4_address(config))
		json_set_text(config->default_sysctls, "net.ipv4.conf.IFNAME.rp_filter", "2");
	ip_config_add_route(config, route);
}

static void inherit_rule(struct ip_config *config, const json_t *saved)
{
	static const char *const link_keys[] = { "iif", "oif" };
	json_t *rule = json_deep_copy(saved);

	for (size_t i = 0; i < ARRAY_SIZE(link_keys); i++)
		if (text_equal(json_text_at(rule, link_keys[i]), config->original->link.name))
			json_set_text(rule, link_keys[i], config->settings->interface.name);
	json_array_append_new(config->entries[IP_RULES], rule);
}

void ip_config_inherit(struct ip_config *config)
{
	const json_t *snapshot = config->original->snapshot, *entry;
	size_t i;

	if (!config->settings->interface.inherit)
		return;

	json_auto_t *routes = with_advertised(config, "routes", "advertisedRoutes");
	config->mtu = config->mtu ?: config->original->link.mtu;
	inherit_addresses(config);
	json_array_foreach(routes, i, entry)
		inherit_route(config, entry);
	json_array_foreach(json_at(snapshot, "nexthopRoutes"), i, entry)
		if (json_at(entry, "index")) /* The others are among the routes too. */
			inherit_route(config, entry);
	json_array_extend(config->entries[IP_NEIGHBORS], json_at(snapshot, "neighbors"));
	json_array_foreach(json_at(snapshot, "rules"), i, entry)
		inherit_rule(config, entry);
}
