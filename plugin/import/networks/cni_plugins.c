#include "plugin/import/networks/cni_plugins.h"

#include "base/text.h"
#include "plugin/import/networks/ipam.h"

struct cni_plugin {
	const char *type;
	network_reader *read;
	bool chained;
	/* What it gives a pod whatever its config says, since Multus also passes that in CNI_ARGS. */
	unsigned capabilities;
};

static const struct cni_plugin plugins[] = {
	{ "sriov", cni_read_sriov, .capabilities = NETWORK_VF_MAC },
	{ "ib-sriov", .read = cni_read_ib_sriov },
	{ "host-device", .read = cni_read_host_device },
	{ "macvlan", cni_read_macvlan, .capabilities = NETWORK_LINK_MAC },
	{ "ipvlan", .read = cni_read_ipvlan },
	{ "ipoib", .read = cni_read_ipoib },
	{ "vlan", .read = cni_read_vlan },
	{ "bond", .read = cni_read_bond },
	{ "tuning", cni_read_tuning, .chained = true, NETWORK_LINK_MAC | NETWORK_TUNING },
	{ "sbr", cni_read_sbr, .chained = true },
	{ "vrf", cni_read_vrf, .chained = true },
	{ "rdma", cni_read_rdma, .chained = true },
};

json_t *cni_args(struct source *plugin)
{
	return take_object(plugin, take_object(plugin, plugin->value, "args"), "cni");
}

json_t *cni_runtime_config(struct source *plugin)
{
	return take_object(plugin, plugin->value, "runtimeConfig");
}

bool cni_is_zero(const json_t *value)
{
	return json_is_false(value) || text_equal(json_string_value(value), "") ||
	       (json_is_integer(value) && !json_integer_value(value));
}

static const struct cni_plugin *find_plugin(const char *type, bool chained)
{
	for (size_t i = 0; i < ARRAY_SIZE(plugins); i++)
		if (text_equal(plugins[i].type, type) && plugins[i].chained == chained)
			return &plugins[i];
	return NULL;
}

/* NULL for a single config. Multus takes one with a type for that, whatever else it has. */
static json_t *chain_of(struct source *config)
{
	return take_text(config, config->value, "type") ? NULL
							: source_peek(config, config->value, "plugins");
}

static struct source *chained_plugin(struct source *config, size_t index)
{
	AUTO_FREE char *what = xasprintf("plugins[%zu]", index);

	take_whole(config, config->value, "plugins");
	return source_derive(config, what, json_incref(json_array_get(chain_of(config), index)));
}

static bool asks_nothing(const json_t *value)
{
	return !value || (json_is_object(value) && json_object_size(value) == 0);
}

static bool read_plugin(struct network *network, const struct cni_plugin *known, struct source *plugin)
{
	const json_t *capabilities = take_object(plugin, plugin->value, "capabilities");

	take_rest(plugin, capabilities); /* What a pod asks for with them is judged there. */
	take_ignored(plugin, plugin->value, "name cniVersion logLevel logFile");
	if (!asks_nothing(take_whole(plugin, plugin->value, "dns")))
		source_advise(plugin, "dns is dropped; Multus only showed it in the pod's network-status");
	network->capabilities |= known->capabilities;
	if (!known->chained && json_true_at(capabilities, "ips"))
		network->capabilities |= NETWORK_IPS;
	if (known->read == cni_read_ib_sriov && json_true_at(capabilities, "infinibandGUID"))
		network->capabilities |= NETWORK_GUID;
	return known->read(network, plugin);
}

bool cni_read_main(struct network *network, struct source *config)
{
	struct source *plugin = network->main = chain_of(config) ? chained_plugin(config, 0) : config;
	const char *type = network->type = take_text(plugin, plugin->value, "type");
	const struct cni_plugin *known = find_plugin(type, false);

	if (!type)
		source_refuse(config, "it names no CNI plugin as its type");
	else if (text_equal(type, "ovs"))
		source_refuse(network->source,
			      "nicdra does not add links or representors to Open vSwitch; the "
			      "network stays with Multus");
	else if (!known)
		source_refuse(
			network->source,
			"nicdra does not do the work of the plugin %.40s; the network stays with Multus",
			type);
	return known && read_plugin(network, known, plugin);
}

static bool read_chained(struct network *network, struct source *plugin)
{
	const char *type = take_text(plugin, plugin->value, "type");
	const struct cni_plugin *known = find_plugin(type, true);

	if (known && !asks_nothing(take_whole(plugin, plugin->value, "ipam")))
		source_advise(plugin, "ipam is dropped, since %s never ran it", type);
	if (known)
		return read_plugin(network, known, plugin);
	source_left(plugin, "the %.40s plugin is not carried over", type ?: "unnamed");
	take_rest(plugin, plugin->value);
	return true;
}

/* Neither the plugins nor nicdra do anything with a written address's gateway by itself. */
static void name_idle_gateways(const struct network *network)
{
	const json_t *gateway, *route;
	size_t i, j;

	json_array_foreach(network->gateways, i, gateway) {
		bool used = false;

		json_array_foreach(json_at(network->config, "interface.routes"), j, route)
			used |= json_equal(json_at(route, "gateway"), gateway);
		if (!used)
			source_advise(network->main, "the gateway %s is dropped, since no route used it",
				      json_string_value(gateway));
	}
}

bool cni_read_rest(struct network *network, struct source *config)
{
	bool kept = import_ipam(network, network->main, take_text(config, config->value, "name"));

	take_ignored(config, config->value,
		     "cniVersion cniVersions disableCheck disableGC loadOnlyInlinedPlugins");
	if (config != network->main && take_whole(config, config->value, "capabilities"))
		source_advise(config, "capabilities is dropped, since it counts only within a plugin");
	for (size_t i = 1; kept && i < json_array_size(chain_of(config)); i++)
		kept = read_chained(network, chained_plugin(config, i));
	name_idle_gateways(network);
	return kept && cni_finish_link(network);
}
