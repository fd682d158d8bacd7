/* The CNI plugins that are chained to another, and work on its link. */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "plugin/import/networks/cni_plugins.h"

static bool lacks_link(const struct network *network, struct source *plugin, const char *what)
{
	if (network->vfio)
		source_left(plugin, "%s is not carried over: a function that is bound to vfio has no link",
			    what);
	return network->vfio;
}

/* The name as nicdra has it, which the caller frees. Before tuning knew IFNAME, people wrote the name that
 * Multus would give the link. */
static char *plain_name(struct source *plugin, const char *key, const char *link)
{
	AUTO_FREE char *name = xstrdup(key);
	int start = 0, end = 0;

	for (char *slash; (slash = strchr(name, '/'));)
		*slash = '.';
	if (sscanf(name, link ? "net.%*[^.].%*[^.].%n%*[^.]%n" : "net.%*[^.].%*[^.].%nnet%*[0-9]%n", &start,
		   &end) == EOF ||
	    !end || name[end] != '.')
		return TAKE(name);

	AUTO_FREE char *written = xstrndup(name + start, end - start);
	if (link && !text_equal(written, link))
		return TAKE(name);
	source_changed(plugin, "%s in a sysctl's name is taken to be this network's own link", written);
	return xasprintf("%.*sIFNAME%s", start, name, name + end);
}

/* For these the kernel takes the larger of the link's value and that for "all", so the link's own does as
 * well. Gives that name, which the caller frees; or NULL, also if the config sets it too. */
static char *name_for_link(struct source *plugin, const json_t *given, const char *key)
{
	static const char *const shared[] = { "accept_local", "arp_accept", "arp_announce", "arp_filter",
					      "arp_ignore",   "arp_notify", "rp_filter" };

	for (size_t i = 0; i < ARRAY_SIZE(shared); i++) {
		AUTO_FREE char *of_all = xasprintf("net.ipv4.conf.all.%s", shared[i]);
		AUTO_FREE char *of_link = xasprintf("net.ipv4.conf.IFNAME.%s", shared[i]);

		if (!text_equal(key, of_all) || json_object_get(given, of_link))
			continue;
		source_changed(plugin,
			       "net.ipv4.conf.all: its ARP and source checks are set on this network's link, "
			       "and eth0 keeps its own");
		if (text_equal(shared[i], "rp_filter"))
			source_advise(plugin,
				      "rp_filter: a pod starts with its node's net.ipv4.conf.all.rp_filter, "
				      "which counts if it is larger than the link's");
		return TAKE(of_link);
	}
	return NULL;
}

char *cni_sysctl_name(struct source *source, const json_t *given, const char *key, const char *link)
{
	return name_for_link(source, given, key) ?: plain_name(source, key, link);
}

static void read_sysctl(struct network *network, struct source *plugin, const json_t *given, const char *key,
			json_t *value)
{
	AUTO_FREE char *name = cni_sysctl_name(plugin, given, key, NULL);
	json_auto_t *sysctls = json_copy(json_at(network->config, "interface.sysctls")) ?: json_object();

	json_object_set(sysctls, name, value);
	if (!strstr(name, ".IFNAME."))
		source_left(
			plugin,
			"the sysctl %.100s is not carried over: write IFNAME if it is this link's, or else "
			"move it to the pod's securityContext.sysctls",
			key);
	else if (!lacks_link(network, plugin, key))
		network_set(network, plugin, key, "interface.sysctls", sysctls);
}

static void read_sysctls(struct network *network, struct source *plugin, const json_t *object)
{
	json_t *sysctls = take_object(plugin, object, "sysctl"), *value;
	const char *key;

	json_object_foreach(sysctls, key, value)
		read_sysctl(network, plugin, sysctls, key, value);
	take_rest(plugin, sysctls);
}

static const struct {
	const char *key, *field;
	bool sets_zero; /* For the others, false, 0 and "" ask for nothing. */
} tuning_keys[] = {
	{ "mac", "interface.mac", false },
	{ "mtu", "interface.mtu", false },
	{ "promisc", "interface.promiscuous", false },
	{ "allmulti", "interface.allMulticast", true },
	{ "txQLen", "interface.txQueueLength", true },
};

const char *cni_tuning_setting(const char *key)
{
	for (size_t i = 0; i < ARRAY_SIZE(tuning_keys); i++)
		if (strcasecmp(key, tuning_keys[i].key) == 0)
			return tuning_keys[i].field + strlen("interface.");
	return strcasecmp(key, "sysctl") == 0 ? "sysctls" : NULL;
}

bool cni_read_tuning(struct network *network, struct source *plugin)
{
	const json_t *args = cni_args(plugin);

	take_ignored(plugin, plugin->value, "dataDir");
	read_sysctls(network, plugin, plugin->value);
	read_sysctls(network, plugin, args);
	for (size_t i = 0; i < ARRAY_SIZE(tuning_keys); i++) {
		const char *key = tuning_keys[i].key;
		json_t *value = take_whole(plugin, plugin->value, key);

		if (text_equal(key, "mac"))
			value = take_whole(plugin, cni_runtime_config(plugin), key) ?: value;
		value = take_whole(plugin, args, key) ?: value;
		if (value && (tuning_keys[i].sets_zero || !cni_is_zero(value)) &&
		    !lacks_link(network, plugin, key))
			network_set(network, plugin, key, tuning_keys[i].field, value);
	}
	return true;
}

/* Unless the family has one already, which would take its place. */
static void add_default_route(struct network *network, struct source *plugin, const char *gateway)
{
	json_auto_t *routes = json_copy(json_at(network->config, "interface.routes")) ?: json_array();
	const char *everywhere = strchr(gateway, ':') ? "::/0" : "0.0.0.0/0";
	const json_t *route;
	size_t i;

	json_array_foreach(routes, i, route)
		if (text_equal(json_text_at(route, "destination"), everywhere) && !json_at(route, "table"))
			return;

	json_auto_t *alone = json_pack("[{ss ss}]", "destination", everywhere, "gateway", gateway);
	struct error err;
	if (network_try(network, "interface.routes", alone, &err) < 0) {
		source_left(plugin, "the gateway %.60s is not carried over: %s", gateway, err.text);
		return;
	}
	json_array_extend(routes, alone);
	json_object_set(network_interface(network), "routes", routes);
}

/* With a table, sbr moves no route, and only sends the link's addresses there. */
static void route_by_table(struct network *network, struct source *plugin, json_t *table)
{
	json_auto_t *rules = json_array();
	json_t *subnet;
	size_t i;

	json_array_foreach(network->subnets, i, subnet)
		json_array_append_new(rules, json_pack("{sO sO}", "source", subnet, "table", table));
	if (json_array_size(rules))
		network_set(network, plugin, "table", "interface.rules", rules);
	else
		source_left(plugin,
			    "table is not carried over: the link's subnets are not known; give the class "
			    "interface.rules");
}

#define SBR_IN_VRF "sbr is not needed, since the VRF keeps the link's routes apart"

/* The hook gives each link a table and its addresses a rule anyway, with the gateway of its pool or lease. */
bool cni_read_sbr(struct network *network, struct source *plugin)
{
	json_t *table = take_whole(plugin, plugin->value, "table"), *gateway;
	json_auto_t *gateways = json_copy(take_list(plugin, plugin->value, "gateways")) ?: json_array();
	bool hints = take_bool(plugin, plugin->value, "addSourceHints", false);
	size_t i;

	if (lacks_link(network, plugin, "sbr"))
		return true;
	if (json_at(network->config, "interface.vrf")) {
		source_changed(network->source, SBR_IN_VRF);
	} else if (table) {
		route_by_table(network, plugin, table);
	} else {
		json_set_text(network_interface(network), "mainRoutes", hints ? "subnets" : "none");
		if (!hints && json_true_at(network->config, "interface.dhcp"))
			source_advise(
				plugin,
				"the lease's subnet stays in the main table, so that the server is heard");
		json_array_extend(gateways, network->gateways);
		json_array_foreach(gateways, i, gateway)
			add_default_route(network, plugin, json_string_value(gateway) ?: "");
	}
	return true;
}

/* A link loses all its routes when it joins a VRF, and the plugin brings back only the main table's. */
static void drop_other_tables(struct network *network, struct source *plugin, json_int_t own)
{
	json_t *interface = network_interface(network), *routes = json_at(interface, "routes");

	if (json_at(interface, "mainRoutes") || json_at(interface, "rules"))
		source_changed(network->source, SBR_IN_VRF);
	json_object_del(interface, "mainRoutes");
	json_object_del(interface, "rules");
	for (size_t i = json_array_size(routes); i-- > 0;) {
		const json_t *route = json_array_get(routes, i);

		if (json_int_at(route, "table", own) == own)
			continue;
		source_advise(plugin,
			      "the route to %s is dropped, since joining the VRF took it out of its table",
			      json_text_at(route, "destination"));
		json_array_remove(routes, i);
	}
}

bool cni_read_vrf(struct network *network, struct source *plugin)
{
	json_t *table = take_whole(plugin, plugin->value, "table");
	json_auto_t *vrf = json_pack("{sO* sO*}", "name", take_whole(plugin, plugin->value, "vrfname"),
				     "table", table && !cni_is_zero(table) ? table : NULL);
	struct error err;

	if (lacks_link(network, plugin, "vrf"))
		return true;
	if (network_try(network, "interface.vrf", vrf, &err) < 0) {
		source_refuse(plugin, "its VRF cannot be kept: %s", err.text);
		return false;
	}
	drop_other_tables(network, plugin, json_int_at(vrf, "table", 0));
	return true;
}

/* It needs the exclusive mode, and in that mode the hook moves the RDMA device anyway. */
bool cni_read_rdma(struct network *network, struct source *plugin)
{
	(void)network;
	take_ignored(plugin, plugin->value, "deviceID");
	take_ignored(plugin, cni_args(plugin), "debug");
	return true;
}
