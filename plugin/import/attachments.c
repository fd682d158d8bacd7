/* A NetworkAttachmentDefinition for sriov-cni becomes a class that needs neither it nor Multus. */
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "plugin/import/classes.h"
#include "plugin/import/groups.h"

static json_t *vf_settings(struct source *source, const json_t *plugin)
{
	static const char *const same[][2] = { { "vlan", "vlan" },
					       { "vlanQoS", "qos" },
					       { "vlanProto", "vlanProto" },
					       { "mac", "mac" },
					       { "min_tx_rate", "minTxRateMbps" },
					       { "max_tx_rate", "maxTxRateMbps" },
					       { "link_state", "linkState" } };
	static const char *const switches[][2] = { { "spoofchk", "spoofCheck" }, { "trust", "trust" } };
	json_t *vf = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
		if (take_text(source, plugin, same[i][0]) ||
		    json_is_integer(take_whole(source, plugin, same[i][0])))
			json_object_set(vf, same[i][1], take_whole(source, plugin, same[i][0]));
	}
	for (size_t i = 0; i < ARRAY_SIZE(switches); i++) {
		const char *text = take_text(source, plugin, switches[i][0]);

		if (text)
			json_object_set_new(vf, switches[i][1], json_boolean(text_equal(text, "on")));
	}
	/* The operator writes these even without a VLAN, where they mean nothing. */
	if (json_int_at(vf, "vlan", 0) == 0) {
		json_object_del(vf, "qos");
		json_object_del(vf, "vlanProto");
	}
	return vf;
}

/* host-local's range or whereabouts', as one of the node config's pools. NULL if it is not one plain range.
 */
static json_t *address_pool(struct source *source, const char *name, const json_t *ipam)
{
	const json_t *sets = take_whole(source, ipam, "ranges");
	const json_t *range = sets ? json_array_get(json_array_get(sets, 0), 0) : ipam;
	const char *subnet = take_text(source, range, "subnet") ?: take_text(source, range, "range");
	const char *first = take_text(source, range, "rangeStart") ?: take_text(source, range, "range_start");
	const char *last = take_text(source, range, "rangeEnd") ?: take_text(source, range, "range_end");
	const char *gateway = take_text(source, range, "gateway");
	struct ip ip;

	if (json_array_size(sets) > 1 || json_array_size(json_array_get(sets, 0)) > 1 || !subnet ||
	    ip_parse(subnet, &ip) < 0 || json_array_size(take_whole(source, ipam, "exclude")) > 0)
		return NULL;

	struct ip network = ip_network(&ip), lowest = ip_add(&network, 1), highest = ip_last(&ip);
	struct address_text first_host = ip_text(&lowest);

	highest.bytes[3] -= ip_size(&ip) == 4 && ip.prefix < 31; /* not the broadcast address */
	/* host-local keeps the first address for a gateway even if none is named. */
	if (!gateway && text_equal(take_text(source, ipam, "type"), "host-local"))
		gateway = first_host.text;
	return json_pack("{ss ss so* ss*}", "name", name, "subnet", ip_cidr(&network).text, "range",
			 first || last ? json_sprintf("%s-%s", first ?: first_host.text,
						      last ?: ip_text(&highest).text)
				       : NULL,
			 "gateway", gateway);
}

static json_t *interface_settings(struct source *source, const char *name, const json_t *ipam)
{
	const char *type = take_text(source, ipam, "type");
	bool ranged = text_equal(type, "host-local") || text_equal(type, "whereabouts");
	json_t *pool = ranged ? address_pool(source, name, ipam) : NULL, *route;
	size_t i;

	if (!pool) {
		if (type)
			source_left(source,
				    "its %.40s IPAM is not carried over; set interface.addresses or a pool",
				    type);
		return NULL;
	}
	source_left(source,
		    "pool %s does not know the addresses that %s gave out; give each a range of its own "
		    "while both run",
		    name, type);
	json_array_append_new(source->import->pools, pool);

	json_t *interface = json_pack("{ss}", "pool", name);
	json_array_foreach(take_whole(source, ipam, "routes"), i, route)
		json_array_append_new(
			json_ensure_array(interface, "routes"),
			json_pack("{ss ss*}", "destination", take_text(source, route, "dst"), "gateway",
				  take_text(source, route, "gw") ?: json_text_at(pool, "gateway")));
	return interface;
}

/* The sriov plugin of a config or of a chain, borrowed, or NULL. */
static const json_t *find_plugin(struct source *source, json_t *config)
{
	json_auto_t *chain = json_incref(take_list(source, config, "plugins")) ?: json_pack("[O*]", config);
	const json_t *plugin, *found = NULL;
	size_t i;

	json_array_foreach(chain, i, plugin) {
		const char *type = take_text(source, plugin, "type") ?: "unnamed";

		if (text_equal(type, "sriov"))
			found = plugin;
		else if (!text_equal(type, "rdma")) /* whose work the hook does anyway */
			source_left(source, "its %.40s plugin is not carried over", type);
	}
	return found;
}

static void read_attachment(struct source *definition)
{
	const char *resource =
		json_text_in(definition->value, "metadata.annotations", "k8s.v1.cni.cncf.io/resourceName");
	AUTO_FREE char *class = xasprintf("%s.%s", definition->name, definition->namespace);
	struct source *source =
		take_json(definition, take_object(definition, definition->value, "spec"), "config");
	const json_t *plugin = source ? find_plugin(source, source->value) : NULL;
	struct error err;

	if (!plugin || !resource) {
		source_refuse(definition, "it has no %s",
			      plugin ? "resourceName annotation" : "JSON config for sriov-cni");
		return;
	}
	if (import_find_class(source->import, class)) {
		source_refuse(definition, "an earlier one has its name");
		return;
	}

	AUTO_FREE char *pool = import_label(class);
	json_auto_t *vf = vf_settings(source, plugin);
	json_auto_t *settings =
		json_pack("{ss ss ss sO* so*}", "apiVersion", "nic.dra/v1", "kind", "NicConfig", "attach",
			  "pod", "vf", json_object_size(vf) ? vf : NULL, "interface",
			  interface_settings(source, pool, take_object(source, plugin, "ipam")));

	take_ignored(source, plugin, "name cniVersion logLevel logFile");
	if (import_add_class(source->import, class, resource, settings, &err) < 0)
		source_refuse(definition, "%s", err.text);
	else if (!import_has_resource(source->import, resource))
		import_advise(source->import,
			      "no group has the resourceName %s; import the device plugin's config too",
			      resource);
}

void import_networks(struct import *import)
{
	SOURCE_FOREACH(source, import, "k8s.cni.cncf.io", "NetworkAttachmentDefinition")
		read_attachment(source);
}
