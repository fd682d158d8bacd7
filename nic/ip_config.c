#include "nic/ip_config.h"

#include <linux/rtnetlink.h>
#include <sys/socket.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/setting_steps.h"

static bool is_default(const json_t *route)
{
	struct ip destination;

	return ip_at(route, "destination", &destination) && destination.prefix == 0;
}

static bool in_main_table(const json_t *route)
{
	return json_int_at(route, "table", RT_TABLE_MAIN) == RT_TABLE_MAIN;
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

static bool rule_is_from(const json_t *rule, const struct ip *address)
{
	struct ip source;

	return ip_at(rule, "source", &source) && source.prefix > 0 && ip_contains(&source, address);
}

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
		if (ip_own_address(entry, &address) && rule_is_from(rule, &address))
			return true;
	if (table == RT_TABLE_MAIN || table == RT_TABLE_LOCAL || table == RT_TABLE_DEFAULT)
		return false;
	json_array_foreach(json_at(snapshot, "routes"), i, entry)
		if (json_int_at(entry, "table", RT_TABLE_MAIN) == table &&
		    ip_at(entry, "destination", &other) &&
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

static void add_address(struct ip_config *config, const json_t *entry)
{
	json_t *copy = add_copy(config, IP_ADDRESSES, entry);
	struct ip address;

	/* No DHCP client follows it into the pod, and a label would name the link's old name. */
	json_object_del(copy, "validSeconds");
	json_object_del(copy, "preferredSeconds");
	json_object_del(copy, "label");
	if (!ip_own_address(copy, &address))
		return;

	json_t *sysctls = config->default_sysctls;
	if (address.family == AF_INET6) {
		set_number(copy, "flags", json_int_at(copy, "flags", 0) | IFA_F_NODAD);
		json_set_text(config->sysctls, "net.ipv6.conf.IFNAME.disable_ipv6", "0");
		json_set_text(sysctls, "net.ipv6.conf.IFNAME.ndisc_notify", "1");
	} else {
		json_set_text(sysctls, "net.ipv4.conf.IFNAME.arp_notify", "1");
		/* Answer and ask for this link's own addresses only, not for all of the pod's. */
		json_set_text(sysctls, "net.ipv4.conf.IFNAME.arp_ignore", "1");
		json_set_text(sysctls, "net.ipv4.conf.IFNAME.arp_announce", "2");
	}
}

static void inherit_route(struct ip_config *config, const json_t *route)
{
	json_t *copy = add_copy(config, IP_ROUTES, route);
	const json_t *hop;
	size_t i;

	/* Of a route over several links, the pod gets this link's hop. */
	json_array_foreach(json_at(route, "hops"), i, hop) {
		if (json_at(hop, "index"))
			continue;
		json_object_update(copy, (json_t *)hop);
		json_object_del(copy, "weight");
		break;
	}
	json_object_del(copy, "hops");
	json_object_del(copy, "expiresSeconds"); /* Nothing in the pod would renew it. */
	if (is_default(copy) && in_main_table(copy))
		set_number(copy, "metric", json_int_at(copy, "metric", 0) + IP_CONFIG_DEFAULT_PENALTY);
}

void ip_config_inherit(struct ip_config *config)
{
	static const char *const link_keys[] = { "iif", "oif" };
	const json_t *snapshot = config->original->snapshot, *entry;
	size_t i;

	if (!config->settings->interface.inherit)
		return;
	config->mtu = config->mtu ?: config->original->link.mtu;
	json_array_foreach(json_at(snapshot, "addresses"), i, entry)
		add_address(config, entry);
	json_array_foreach(json_at(snapshot, "routes"), i, entry)
		inherit_route(config, entry);
	json_array_foreach(json_at(snapshot, "neighbors"), i, entry)
		add_copy(config, IP_NEIGHBORS, entry);
	json_array_foreach(json_at(snapshot, "rules"), i, entry) {
		json_t *rule = add_copy(config, IP_RULES, entry);

		for (size_t k = 0; k < ARRAY_SIZE(link_keys); k++)
			if (text_equal(json_text_at(rule, link_keys[k]), config->original->link.name))
				json_set_text(rule, link_keys[k], config->settings->interface.name);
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
	add_address(config, entry);
}

static void add_configured_route(struct ip_config *config, const json_t *entry)
{
	json_t *route = add_copy(config, IP_ROUTES, entry);

	if (!json_at(route, "gateway"))
		set_number(route, "scope", RT_SCOPE_LINK);
	/* A default route that is asked for wins over the pod's own. IPv6 would balance between equals, so
	 * there it has to be just cheaper than the usual 1024. */
	if (!is_default(route) || !in_main_table(route))
		return;
	json_object_set_new(route, "first", json_true());
	if (text_equal(json_text_at(route, "destination"), "::/0") && !json_at(route, "metric"))
		set_number(route, "metric", 1023);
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

static bool add_pool_gateway(struct ip_config *config, json_int_t table, struct ip *ret)
{
	const char *gateway = setting_text(config->settings->pool_gateway, 0);

	if (!gateway || ip_parse(gateway, ret) < 0)
		return false;
	add_new(config, IP_ROUTES,
		json_pack("{s:s, s:s, s:I}", "destination", ret->family == AF_INET ? "0.0.0.0/0" : "::/0",
			  "gateway", ip_text(ret).text, "table", table));
	return true;
}

static bool has_rule_from(const struct ip_config *config, const struct ip *address)
{
	const json_t *rule;
	size_t i;

	json_array_foreach(config->entries[IP_RULES], i, rule)
		if (rule_is_from(rule, address))
			return true;
	return false;
}

/* Returns whether the address needed it: a link-local one does not, nor one that has a rule already. */
static bool route_from(struct ip_config *config, const json_t *entry, json_int_t table)
{
	struct ip own, subnet;

	if (!ip_own_address(entry, &own) || !ip_at(entry, "address", &subnet) || json_at(entry, "scope") ||
	    has_rule_from(config, &own))
		return false;
	subnet = ip_network(&subnet);
	add_new(config, IP_ROUTES,
		json_pack("{s:s, s:i, s:I}", "destination", ip_cidr(&subnet).text, "scope", RT_SCOPE_LINK,
			  "table", table));
	add_new(config, IP_RULES,
		json_pack("{s:i, s:s, s:I}", "priority", IP_CONFIG_SOURCE_PRIORITY, "source",
			  ip_text(&own).text, "table", table));
	return true;
}

/* The main table sends a whole subnet through whichever link came first. So every link gets a table of its
 * own for what is sent from its addresses, whether or not there is a second link yet. */
static void add_source_routing(struct ip_config *config, int index)
{
	json_auto_t *routes = json_copy(config->entries[IP_ROUTES]);
	json_int_t table = IP_CONFIG_TABLE_BASE + (json_int_t)index;
	const json_t *entry;
	struct ip gateway;
	bool needed = false;
	size_t i;

	json_array_foreach(config->entries[IP_ADDRESSES], i, entry)
		needed |= route_from(config, entry, table);
	if (!needed)
		return;
	json_array_foreach(routes, i, entry)
		if (in_main_table(entry) && json_int_at(entry, "protocol", 0) != RTPROT_KERNEL)
			set_number(add_copy(config, IP_ROUTES, entry), "table", table);
	/* A socket that is bound to the link but not to an address finds the gateway too. */
	if (add_pool_gateway(config, table, &gateway))
		add_new(config, IP_RULES,
			json_pack("{s:i, s:i, s:s?, s:I}", "priority", IP_CONFIG_SOURCE_PRIORITY, "family",
				  gateway.family, "oif", config->settings->interface.name, "table", table));
}

#define VRF_FIRST_TABLE 1000
#define VRF_TABLES 100000

void ip_config_join_vrf(struct ip_config *config)
{
	const json_t *vrf = config->settings->interface.vrf;
	struct ip gateway;
	json_t *route;
	size_t i;

	config->vrf_name = json_text_at(vrf, "name") ?: "";
	/* From the name, so that the NICs of several claims that join one VRF agree on it. */
	config->vrf_table =
		json_int_at(vrf, "table", VRF_FIRST_TABLE + text_hash(config->vrf_name) % VRF_TABLES);
	json_array_foreach(config->entries[IP_ROUTES], i, route)
		if (in_main_table(route))
			set_number(route, "table", config->vrf_table);
	add_pool_gateway(config, config->vrf_table, &gateway);
}

struct ip_config ip_config_make(const struct nic_settings *settings, const struct nic_original *original,
				int index)
{
	struct ip_config config = { settings, original, .sysctls = json_object(),
				    .default_sysctls = json_object() };

	for (enum ip_kind kind = 0; kind < IP_KIND_COUNT; kind++)
		config.entries[kind] = json_array();
	setting_steps_fill_ip_config(&config);
	if (!config.vrf_name)
		add_source_routing(&config, index);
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
