#include "nic/ip_config.h"

#include <linux/rtnetlink.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/host_route.h"
#include "nic/setting_steps.h"

static bool in_main_table(const json_t *route)
{
	return ip_route_table(route) == RT_TABLE_MAIN;
}

static void set_number(json_t *object, const char *key, json_int_t value)
{
	json_object_set_new(object, key, json_integer(value));
}

/* Appends a copy of entry to one of the config's lists, and returns the copy. */
static json_t *add_copy(struct ip_config *config, enum ip_kind kind, const json_t *entry)
{
	json_t *copy = json_deep_copy(entry);

	json_array_append_new(config->entries[kind], copy);
	return copy;
}

/* The pod's default may be to have none. The claim's own sysctls come later, and so have the last word. */
static void enable_ipv6(struct ip_config *config)
{
	json_set_text(config->sysctls, "net.ipv6.conf.IFNAME.disable_ipv6", "0");
}

void ip_config_add_route(struct ip_config *config, const json_t *route)
{
	const json_t *hop;
	struct ip destination;
	bool ipv6 = json_at(route, "via") ||
		    (ip_at(route, "destination", &destination) && destination.family == AF_INET6);
	size_t i;

	json_array_foreach(json_at(route, "hops"), i, hop)
		ipv6 |= json_at(hop, "via") != NULL;
	if (ipv6)
		enable_ipv6(config);
	add_copy(config, IP_ROUTES, route);
}

void ip_config_add_address(struct ip_config *config, const json_t *entry)
{
	json_t *copy = add_copy(config, IP_ADDRESSES, entry);
	struct ip address;

	if (!ip_own_address(copy, &address))
		return;

	json_t *sysctls = config->default_sysctls;
	if (address.family == AF_INET6) {
		set_number(copy, "flags", json_int_at(copy, "flags", 0) | IFA_F_NODAD);
		enable_ipv6(config);
		json_set_text(sysctls, "net.ipv6.conf.IFNAME.ndisc_notify", "1");
	} else {
		json_set_text(sysctls, "net.ipv4.conf.IFNAME.arp_notify", "1");
		/* Answer and ask for this link's own addresses only, not for all of the pod's. */
		json_set_text(sysctls, "net.ipv4.conf.IFNAME.arp_ignore", "1");
		json_set_text(sysctls, "net.ipv4.conf.IFNAME.arp_announce", "2");
	}
}

static void add_configured_address(struct ip_config *config, const char *cidr)
{
	json_auto_t *entry = json_pack("{s:s?}", "address", cidr);
	struct ip address;

	if (ip_at(entry, "address", &address) && address.family == AF_INET && address.prefix < 31) {
		struct ip last = ip_last(&address);

		json_set_text(entry, "broadcast", ip_text(&last).text);
	}
	ip_config_add_address(config, entry);
}

static void add_configured_route(struct ip_config *config, const json_t *entry)
{
	json_auto_t *route = json_deep_copy(entry);

	ip_route_pack_options(route);
	if (!json_at(route, "gateway") && !json_at(route, "scope"))
		set_number(route, "scope", RT_SCOPE_LINK);
	/* A default route that is asked for wins over the pod's own. IPv6 would balance between equals, so
	 * there it has to be just cheaper than the usual 1024. */
	if (ip_route_is_default(route) && in_main_table(route)) {
		json_object_set_new(route, "first", json_true());
		if (text_equal(json_text_at(route, "destination"), "::/0") && !json_at(route, "metric"))
			set_number(route, "metric", 1023);
	}
	ip_config_add_route(config, route);
}

void ip_config_set_mtu(struct ip_config *config)
{
	config->mtu = config->settings->interface.mtu;
}

void ip_config_add_addresses(struct ip_config *config)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(config->settings->interface.addresses, i, entry)
		add_configured_address(config, json_string_value(entry));
}

void ip_config_add_routes(struct ip_config *config)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(config->settings->interface.routes, i, entry)
		add_configured_route(config, entry);
}

void ip_config_add_rules(struct ip_config *config)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(config->settings->interface.rules, i, entry)
		json_object_update_missing_new(
			add_copy(config, IP_RULES, entry),
			json_pack("{s:i, s:i}", "priority", IP_CONFIG_RULE_PRIORITY, "table", RT_TABLE_MAIN));
}

void ip_config_add_neighbors(struct ip_config *config)
{
	const json_t *entry;
	size_t i;

	json_array_foreach(config->settings->interface.neighbors, i, entry)
		add_copy(config, IP_NEIGHBORS, entry);
}

void ip_config_add_sysctls(struct ip_config *config)
{
	json_object_update(config->sysctls, (json_t *)config->settings->interface.sysctls);
}

static void add_new(struct ip_config *config, enum ip_kind kind, json_t *entry)
{
	json_array_append_new(config->entries[kind], entry);
}

/* With by_rule, a socket that is bound to the link but not to an address finds them too. */
static void add_pool_gateways(struct ip_config *config, json_int_t table, bool by_rule)
{
	const struct nic_settings *settings = config->settings;
	int families = 0;
	struct ip gateway;

	if (settings->interface.no_gateway_route)
		return;
	for (size_t i = 0; i < setting_count(settings->pool_gateway); i++) {
		if (ip_parse(setting_text(settings->pool_gateway, i) ?: "", &gateway) < 0 ||
		    families & 1 << gateway.family)
			continue;
		families |= 1 << gateway.family;
		add_new(config, IP_ROUTES,
			json_pack("{s:s, s:s, s:I}", "destination",
				  gateway.family == AF_INET ? "0.0.0.0/0" : "::/0", "gateway",
				  ip_text(&gateway).text, "table", table));
		if (by_rule)
			add_new(config, IP_RULES,
				json_pack("{s:i, s:i, s:s?, s:I}", "priority", IP_CONFIG_SOURCE_PRIORITY,
					  "family", gateway.family, "oif", settings->interface.name, "table",
					  table));
	}
}

static bool has_route_in(const struct ip_config *config, json_int_t table)
{
	const json_t *route;
	size_t i;

	json_array_foreach(config->entries[IP_ROUTES], i, route)
		if (ip_route_table(route) == table)
			return true;
	return false;
}

/* Network managers mark as the kernel's the route that they add for an address that brings none. */
static bool comes_with_address(const struct ip_config *config, const json_t *route)
{
	struct ip destination, subnet;
	const json_t *entry;
	size_t i;

	if (json_int_at(route, "protocol", 0) != RTPROT_KERNEL || !ip_at(route, "destination", &destination))
		return false;
	json_array_foreach(config->entries[IP_ADDRESSES], i, entry)
		if (!(json_int_at(entry, "flags", 0) & IFA_F_NOPREFIXROUTE) &&
		    ip_at(entry, "address", &subnet) && subnet.prefix == destination.prefix &&
		    ip_contains(&destination, &subnet))
			return true;
	return false;
}

/* Whether it takes all that comes from its source, to a table in which the link has a route. */
static bool routes_its_source(const struct ip_config *config, const json_t *rule)
{
	static const char *const plain[] = { "source", "table", "priority", "family", "protocol" };
	size_t count = text_equal(json_text_at(rule, "iif"), "lo");

	for (size_t i = 0; i < ARRAY_SIZE(plain); i++)
		count += json_at(rule, plain[i]) != NULL;
	return count == json_object_size(rule) && has_route_in(config, json_int_at(rule, "table", 0));
}

/* A priority behind those of the address's other rules, or -1 if one of them leaves nothing to add. */
static json_int_t source_priority(const struct ip_config *config, const struct ip *address)
{
	json_int_t priority = IP_CONFIG_SOURCE_PRIORITY;
	const json_t *rule;
	size_t i;

	json_array_foreach(config->entries[IP_RULES], i, rule) {
		if (!ip_rule_is_from(rule, address))
			continue;
		if (routes_its_source(config, rule))
			return -1;
		priority = MAX(priority, json_int_at(rule, "priority", 0));
	}
	return MIN(priority, IP_CONFIG_LAST_PRIORITY);
}

/* Returns whether the address needed it: a link-local one does not, nor one that has a rule already. */
static bool route_from(struct ip_config *config, const json_t *entry, json_int_t table)
{
	struct ip own, subnet;

	if (!ip_own_address(entry, &own) || !ip_at(entry, "address", &subnet) || json_at(entry, "scope"))
		return false;

	json_int_t priority = source_priority(config, &own);
	if (priority < 0)
		return false;
	subnet = ip_network(&subnet);
	if (!(json_int_at(entry, "flags", 0) & IFA_F_NOPREFIXROUTE))
		add_new(config, IP_ROUTES,
			json_pack("{s:s, s:i, s:I}", "destination", ip_cidr(&subnet).text, "scope",
				  RT_SCOPE_LINK, "table", table));
	add_new(config, IP_RULES,
		json_pack("{s:I, s:s, s:I}", "priority", priority, "source", ip_text(&own).text, "table",
			  table));
	return true;
}

static bool is_on_link(const json_t *route)
{
	return !json_at(route, "gateway") && !json_at(route, "via") && !json_at(route, "hops");
}

/* Whether the main table has the link's on-link routes, or those with a gateway, beside the link's own table.
 * Without the first, a reverse path filter would drop what a DHCP server broadcasts. */
static bool main_has(const struct ip_config *config, bool on_link)
{
	const char *choice = config->settings->interface.main_routes ?: "all";

	return text_equal(choice, "all") ||
	       (on_link && (text_equal(choice, "subnets") || config->settings->interface.dhcp));
}

/* The main table sends a whole subnet through whichever link came first. So every link gets a table of its
 * own for what is sent from its addresses, whether or not there is a second link yet. */
static void add_source_routing(struct ip_config *config)
{
	json_auto_t *routes = json_copy(config->entries[IP_ROUTES]);
	json_int_t table = IP_CONFIG_TABLE_BASE + (json_int_t)config->index;
	bool needed = false;
	json_t *entry;
	size_t i;

	json_array_foreach(config->entries[IP_ADDRESSES], i, entry) {
		if (!route_from(config, entry, table))
			continue;
		needed = true;
		if (!main_has(config, true))
			set_number(entry, "flags", json_int_at(entry, "flags", 0) | IFA_F_NOPREFIXROUTE);
	}
	if (!needed)
		return;
	for (i = json_array_size(routes); i-- > 0;) {
		entry = json_array_get(routes, i);
		if (in_main_table(entry) && !main_has(config, is_on_link(entry)))
			json_array_remove(config->entries[IP_ROUTES], i);
	}
	json_array_foreach(routes, i, entry)
		if (in_main_table(entry) && !comes_with_address(config, entry))
			set_number(add_copy(config, IP_ROUTES, entry), "table", table);
	add_pool_gateways(config, table, true);
}

static bool is_next_door(const struct ip_config *config, const struct ip *gateway)
{
	const json_t *entry;
	struct ip near;
	size_t i;

	json_array_foreach(config->entries[IP_ADDRESSES], i, entry)
		if (ip_at(entry, "address", &near) && ip_contains(&near, gateway))
			return true;
	json_array_foreach(config->entries[IP_ROUTES], i, entry)
		if (!json_at(entry, "gateway") && ip_at(entry, "destination", &near) &&
		    ip_contains(&near, gateway))
			return true;
	return false;
}

/* The kernel looks for an IPv6 gateway by the rules. Once those are there, as at a later start, it may find
 * the very route that is being added, and refuse that. And it finds none of either family in a subnet that
 * the main table lacks. */
static void vouch_for_gateways(struct ip_config *config)
{
	bool has_rules = json_array_size(config->entries[IP_RULES]);
	struct ip gateway;
	json_t *route;
	size_t i;

	json_array_foreach(config->entries[IP_ROUTES], i, route)
		if (!json_at(route, "copied") && ip_at(route, "gateway", &gateway) &&
		    ((has_rules && gateway.family == AF_INET6) || !main_has(config, true)) &&
		    is_next_door(config, &gateway))
			json_object_set_new(route, "reachable", json_true());
}

/* A gateway that is only declared to be on the link has no route of its own. Without one IPv6 cannot ping it,
 * and rp_filter drops its answer. The main table is left alone, since the pod's other links go by it too. */
static void route_to_gateways(struct ip_config *config)
{
	json_auto_t *routes = json_copy(config->entries[IP_ROUTES]);
	const json_t *route;
	struct ip gateway;
	size_t i;

	json_array_foreach(routes, i, route) {
		const json_t *hops = json_at(route, "hops");

		for (size_t k = 0; !in_main_table(route) && k < (json_array_size(hops) ?: 1); k++) {
			const json_t *hop = json_array_get(hops, k) ?: route;

			if (json_true_at(hop, "onlink") && host_route_gateway(hop, &gateway))
				add_new(config, IP_ROUTES,
					json_pack("{s:s, s:i, s:I}", "destination", ip_cidr(&gateway).text,
						  "scope", RT_SCOPE_LINK, "table", ip_route_table(route)));
		}
	}
}

#define VRF_FIRST_TABLE 1000
#define VRF_TABLES 100000

void ip_config_join_vrf(struct ip_config *config)
{
	const json_t *vrf = config->settings->interface.vrf;
	json_t *route;
	size_t i;

	config->vrf_name = json_text_at(vrf, "name") ?: "";
	/* From the name, so that the NICs of several claims that join one VRF agree on it. */
	config->vrf_table =
		json_int_at(vrf, "table", VRF_FIRST_TABLE + text_hash(config->vrf_name) % VRF_TABLES);
	json_array_foreach(config->entries[IP_ROUTES], i, route)
		if (in_main_table(route))
			set_number(route, "table", config->vrf_table);
	add_pool_gateways(config, config->vrf_table, false);
}

struct ip_config ip_config_make(const struct nic_settings *settings, const struct nic_original *original,
				int index)
{
	struct ip_config config = { settings, original, index, .sysctls = json_object(),
				    .default_sysctls = json_object() };

	for (enum ip_kind kind = 0; kind < IP_KIND_COUNT; kind++)
		config.entries[kind] = json_array();
	setting_steps_fill_ip_config(&config);
	vouch_for_gateways(&config);
	if (!config.vrf_name)
		add_source_routing(&config);
	if (settings->interface.verify)
		route_to_gateways(&config);
	return config;
}

void ip_config_clear(struct ip_config *config)
{
	json_decref(config->sysctls);
	json_decref(config->default_sysctls);
	for (enum ip_kind kind = 0; kind < IP_KIND_COUNT; kind++)
		json_decref(config->entries[kind]);
}

json_t *ip_config_global_addresses(const json_t *addresses)
{
	json_auto_t *texts = json_array();
	const json_t *entry;
	size_t i;

	json_array_foreach(addresses, i, entry)
		if (!json_at(entry, "scope"))
			json_array_append(texts, json_at(entry, "local") ?: json_at(entry, "address"));
	return json_array_size(texts) ? TAKE(texts) : NULL;
}
