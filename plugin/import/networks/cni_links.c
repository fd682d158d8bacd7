/* The CNI plugins that make a link on top of others: of the host's, or of the pod's own. */
#include <stdlib.h>

#include "base/text.h"
#include "plugin/import/networks/cni_plugins.h"
#include "plugin/import/networks/host_links.h"

/* Stands for the link that has a node's default route. */
#define DEFAULT_MASTER "default-route"
#define BOND_MTU 1500
#define BOND_PORTS_MAX 32 /* the devices of one claim */

/* The plugins refuse a config in which any of these has another type. Guessing could give a pod another
 * network. */
static bool has_right_types(struct source *plugin)
{
	static const struct {
		const char *key, *what;
		json_type type;
	} keys[] = {
		{ "master", "a text", JSON_STRING },
		{ "mode", "a text", JSON_STRING },
		{ "vlanId", "a number", JSON_INTEGER },
		{ "linkInContainer", "true or false", JSON_TRUE },
		{ "linksInContainer", "true or false", JSON_TRUE },
	};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const json_t *value = source_peek(plugin, plugin->value, keys[i].key);

		if (value && (json_is_false(value) ? JSON_TRUE : json_typeof(value)) != keys[i].type) {
			source_refuse(plugin, "its %s is not %s", keys[i].key, keys[i].what);
			return false;
		}
	}
	return true;
}

/* Takes over value. */
static bool keep(struct network *network, struct source *plugin, const char *field, json_t *value)
{
	struct error err;
	int rc = network_try(network, field, value, &err);

	json_decref(value);
	if (rc < 0)
		source_refuse(plugin, "its link cannot be made: %s", err.text);
	return rc == 0;
}

/* The plugins take 0 and "" for a missing value. */
static json_t *take_given(struct source *plugin, const json_t *object, const char *key)
{
	json_t *value = take_whole(plugin, object, key);

	return cni_is_zero(value) ? NULL : value;
}

static void read_mtu(struct network *network, struct source *plugin)
{
	network_set(network, plugin, "mtu", "interface.mtu", take_given(plugin, plugin->value, "mtu"));
}

/* Takes over child. */
static bool make_child(struct network *network, struct source *plugin, json_t *child, bool needs_master)
{
	const char *master = take_text(plugin, plugin->value, "master");

	if (!keep(network, plugin, "interface.child", child))
		return false;
	if (!master && needs_master) {
		source_refuse(plugin, "it has no master, which the plugin needs too");
		return false;
	}
	if (!network_use_master(network, plugin, master ?: DEFAULT_MASTER))
		return false;
	if (!master)
		source_left(
			plugin,
			"it has no master, and nicdra does not follow the default route; give that route's "
			"link the alternative name " DEFAULT_MASTER
			" on each node, or add a master and import again");
	read_mtu(network, plugin);
	json_object_set_new(network->config, "rdma", json_pack("{sb}", "verbs", false));
	return true;
}

/* Returns whether its master is a link of the pod, which it then notes. */
static bool sits_in_pod(struct network *network, struct source *plugin)
{
	if (!take_bool(plugin, plugin->value, "linkInContainer", false))
		return false;
	network->links = json_pack("[s*]", take_text(plugin, plugin->value, "master"));
	return true;
}

static bool read_virtual(struct network *network, struct source *plugin)
{
	if (!has_right_types(plugin))
		return false;
	if (sits_in_pod(network, plugin)) {
		source_refuse(network->source,
			      "nicdra makes no %s on a link of the pod, as linkInContainer asks; the network "
			      "stays with Multus",
			      network->type);
		return false;
	}
	return make_child(network, plugin,
			  json_pack("{ss ss*}", "type", network->type, "mode",
				    take_text(plugin, plugin->value, "mode")),
			  false);
}

bool cni_read_macvlan(struct network *network, struct source *plugin)
{
	json_t *mac = take_given(plugin, plugin->value, "mac");
	json_t *length = take_given(plugin, plugin->value, "bcqueuelen");

	if (!read_virtual(network, plugin))
		return false;
	network_set(network, plugin, "mac", "interface.mac",
		    take_given(plugin, cni_runtime_config(plugin), "mac") ?: mac);
	if (text_equal(json_text_at(network->config, "interface.child.mode"), "passthru"))
		source_advise(plugin, "passthru takes all of its master's traffic, so if the host uses that "
				      "link, its group needs takeFromHost");

	json_auto_t *child = json_copy(json_at(network->config, "interface.child"));
	if (json_object_set(child, "broadcastQueueLength", length) == 0)
		network_set(network, plugin, "bcqueuelen", "interface.child", child);
	return true;
}

bool cni_read_ipvlan(struct network *network, struct source *plugin)
{
	return read_virtual(network, plugin);
}

/* ipoib-cni turns on both of these for every link. */
bool cni_read_ipoib(struct network *network, struct source *plugin)
{
	return has_right_types(plugin) &&
	       make_child(network, plugin, json_pack("{ss sb}", "type", "ipoib", "umcast", true), true) &&
	       keep(network, plugin, "interface.sysctls",
		    json_pack("{si}", "net.ipv4.conf.IFNAME.proxy_arp", 1));
}

bool cni_read_vlan(struct network *network, struct source *plugin)
{
	json_int_t id = take_int(plugin, plugin->value, "vlanId", 0);

	if (!has_right_types(plugin))
		return false;
	if (!sits_in_pod(network, plugin)) {
		if (!make_child(network, plugin, json_pack("{ss sI}", "type", "vlan", "id", id), true))
			return false;
		import_advise(plugin->import,
			      "as before, a node has room for one pod on each vlan network; the scheduler "
			      "does not know that, so keep such pods apart with anti-affinity");
		return true;
	}
	if (json_array_size(network->links) == 0) {
		source_refuse(plugin, "it has no master, which the plugin needs too");
		return false;
	}
	network->role = NETWORK_LAYER;
	read_mtu(network, plugin);
	return keep(network, plugin, "interface.vlans", json_pack("[{sI}]", "id", id));
}

static bool read_ports(struct network *network, struct source *plugin)
{
	const json_t *links = take_list(plugin, plugin->value, "links"), *link;
	size_t i;

	network->links = json_array();
	json_array_foreach(links, i, link) {
		const char *name = i < BOND_PORTS_MAX ? take_text(plugin, link, "name") : NULL;

		if (name && !json_array_has_text(network->links, name))
			json_array_append_new(network->links, json_string(name));
	}
	if (json_array_size(links) >= 2 && json_array_size(links) == json_array_size(network->links))
		return true;
	source_refuse(plugin, "its links are not 2 to %d entries, each with a name of its own",
		      BOND_PORTS_MAX);
	return false;
}

/* Each of these three gives what it cannot read as it is, for the daemon's parser to refuse. */
static json_t *read_interval(json_t *value)
{
	long long number;

	return text_to_int(json_string_value(value) ?: "", 10, 0, INT32_MAX, &number) == 0
		       ? json_integer(number)
		       : json_incref(value);
}

static json_t *read_fail_over(json_t *value)
{
	static const char *const names[] = { "none", "active", "follow" };
	json_int_t number = json_is_integer(value) ? json_integer_value(value) : -1;

	return number >= 0 && number < (json_int_t)ARRAY_SIZE(names) ? json_string(names[number])
								     : json_incref(value);
}

static json_t *read_bit(json_t *value)
{
	bool is_bit = json_is_integer(value) && (json_integer_value(value) | 1) == 1;

	return is_bit ? json_boolean(json_integer_value(value)) : json_incref(value);
}

static void read_bond_options(struct network *network, struct source *plugin)
{
	static const struct {
		const char *key, *option;
		json_t *(*convert)(json_t *value);
	} keys[] = {
		{ "miimon", "miimon", read_interval },
		{ "failOverMac", "failOverMac", read_fail_over },
		{ "xmitHashPolicy", "xmitHashPolicy", json_incref },
		{ "allSlavesActive", "allPortsActive", read_bit },
		{ "tlbDynamicLb", "tlbDynamicLb", read_bit },
	};

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		json_t *value = take_whole(plugin, plugin->value, keys[i].key);
		json_auto_t *bond = json_copy(json_at(network->config, "interface.bond"));

		if (value && json_object_set_new(bond, keys[i].option, keys[i].convert(value)) == 0)
			network_set(network, plugin, keys[i].key, "interface.bond", bond);
	}
}

/* Unlike nicdra, bond-cni leaves the MACs and the MTU at the kernel's defaults, whatever the ports have. */
bool cni_read_bond(struct network *network, struct source *plugin)
{
	const char *mode = take_text(plugin, plugin->value, "mode");
	bool in_pod = take_bool(plugin, plugin->value, "linksInContainer", false);
	bool has_ports = read_ports(network, plugin);

	if (!has_ports || !has_right_types(plugin))
		return false;
	if (!mode) {
		source_refuse(plugin, "it has no mode, which the plugin needs too");
		return false;
	}
	if (!keep(network, plugin, "interface.bond",
		  json_pack("{ss ss}", "mode", mode, "failOverMac", "none")))
		return false;
	read_bond_options(network, plugin);
	json_object_set_new(network_interface(network), "mtu", json_integer(BOND_MTU));
	read_mtu(network, plugin);
	if (take_whole(plugin, plugin->value, "ifname"))
		source_advise(plugin, "ifname is dropped, since bond-cni takes the bond's name from Multus");
	if (in_pod)
		network->role = NETWORK_LAYER;
	return in_pod || network_use_ports(network, plugin);
}

/* Why the link can have no MAC of its own, or NULL. */
static const char *keeps_its_mac(const json_t *interface)
{
	const char *type = json_text_at(interface, "child.type");

	if (text_equal(type, "ipvlan") || text_equal(type, "ipoib") ||
	    text_equal(json_text_at(interface, "child.mode"), "passthru"))
		return "such a link's address comes from its master";
	if (text_equal(json_text_at(interface, "bond.mode"), "active-backup") &&
	    text_equal(json_text_at(interface, "bond.failOverMac"), "active"))
		return "with failOverMac 1 the bond has its active port's";
	return NULL;
}

/* Addresses and chained plugins have been read as for a link of its own. */
static bool gather_vlan(struct network *network)
{
	static const char *const held[] = { NULL, "mac", "mtu", "addresses", "pool", "routes" };
	static const char *const needed[] = { NULL, "dhcp", "vrf", "rules", "mainRoutes" };
	json_t *interface = network_interface(network), *value;
	json_t *vlan = json_array_get(json_at(interface, "vlans"), 0);
	const char *key;
	void *next;

	json_object_foreach_safe(interface, next, key, value) {
		if (text_equal(key, "vlans"))
			continue;
		if (text_position(key, needed, ARRAY_SIZE(needed))) {
			source_refuse(
				network->source,
				"it needs interface.%s, which a VLAN on a link of the pod cannot have; the "
				"network stays with Multus",
				key);
			return false;
		}
		if (text_position(key, held, ARRAY_SIZE(held)))
			json_object_set(vlan, key, value);
		else
			source_left(network->source,
				    "interface.%s is not carried over: a VLAN on a link of the pod has none",
				    key);
		json_object_del(interface, key);
	}
	return true;
}

bool cni_finish_link(struct network *network)
{
	json_t *interface = network_interface(network);
	const char *reason = keeps_its_mac(interface);

	if (reason && json_at(interface, "mac"))
		source_advise(network->source, "mac is dropped, since it had no effect: %s", reason);
	if (reason) {
		json_object_del(interface, "mac");
		network->capabilities &= ~(unsigned)NETWORK_LINK_MAC;
	}
	if (network->role == NETWORK_DEVICE && json_at(interface, "bond")) {
		json_object_del(interface, "name"); /* The ports keep the host's. */
		source_advise(
			network->source,
			"a claim needs count: %zu of its class, and names the bond with interface.bond.name",
			json_array_size(network->links));
	}
	return json_at(interface, "vlans") ? gather_vlan(network) : true;
}
