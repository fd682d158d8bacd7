/* A NetworkAttachmentDefinition for sriov-cni becomes a class that needs neither it nor Multus. */
#include <string.h>

#include "base/address.h"
#include "base/text.h"
#include "plugin/import/sources.h"

static json_t *vf_settings(const json_t *plugin)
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
		if (import_text(plugin, same[i][0]) || json_is_integer(import_member(plugin, same[i][0])))
			json_object_set(vf, same[i][1], import_member(plugin, same[i][0]));
	}
	for (size_t i = 0; i < ARRAY_SIZE(switches); i++) {
		const char *text = import_text(plugin, switches[i][0]);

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
static json_t *address_pool(const char *name, const json_t *ipam)
{
	const json_t *sets = import_member(ipam, "ranges");
	const json_t *range = sets ? json_array_get(json_array_get(sets, 0), 0) : ipam;
	const char *subnet = import_text(range, "subnet") ?: import_text(range, "range");
	const char *first = import_text(range, "rangeStart") ?: import_text(range, "range_start");
	const char *last = import_text(range, "rangeEnd") ?: import_text(range, "range_end");
	const char *gateway = import_text(range, "gateway");
	struct ip ip;

	if (json_array_size(sets) > 1 || json_array_size(json_array_get(sets, 0)) > 1 || !subnet ||
	    ip_parse(subnet, &ip) < 0 || json_array_size(import_member(ipam, "exclude")) > 0)
		return NULL;

	struct ip network = ip_network(&ip), lowest = ip_add(&network, 1), highest = ip_last(&ip);
	struct address_text first_host = ip_text(&lowest);

	highest.bytes[3] -= ip_size(&ip) == 4 && ip.prefix < 31; /* not the broadcast address */
	/* host-local keeps the first address for a gateway even if none is named. */
	if (!gateway && text_equal(import_text(ipam, "type"), "host-local"))
		gateway = first_host.text;
	return json_pack("{ss ss so* ss*}", "name", name, "subnet", ip_cidr(&network).text, "range",
			 first || last ? json_sprintf("%s-%s", first ?: first_host.text,
						      last ?: ip_text(&highest).text)
				       : NULL,
			 "gateway", gateway);
}

static json_t *interface_settings(struct import *import, const char *about, const char *name,
				  const json_t *ipam)
{
	const char *type = import_text(ipam, "type");
	bool ranged = text_equal(type, "host-local") || text_equal(type, "whereabouts");
	json_t *pool = ranged ? address_pool(name, ipam) : NULL, *route;
	size_t i;

	if (!pool) {
		if (type)
			import_note(import, about,
				    "its %.40s IPAM is not carried over; set interface.addresses or a pool",
				    type);
		return NULL;
	}
	import_note(import, about,
		    "pool %s does not know the addresses that %s gave out; give each a range of its own "
		    "while both run",
		    name, type);
	json_array_append_new(import->pools, pool);

	json_t *interface = json_pack("{ss}", "pool", name);
	json_array_foreach(import_member(ipam, "routes"), i, route)
		json_array_append_new(json_ensure_array(interface, "routes"),
				      json_pack("{ss ss*}", "destination", import_text(route, "dst"),
						"gateway",
						import_text(route, "gw") ?: json_text_at(pool, "gateway")));
	return interface;
}

/* The sriov plugin of a config or of a chain, borrowed, or NULL. */
static const json_t *find_plugin(struct import *import, const char *about, json_t *config)
{
	json_auto_t *chain = json_incref(import_member(config, "plugins")) ?: json_pack("[O*]", config);
	const json_t *plugin, *found = NULL;
	size_t i;

	json_array_foreach(chain, i, plugin) {
		const char *type = import_text(plugin, "type") ?: "unnamed";

		if (text_equal(type, "sriov"))
			found = plugin;
		else if (!text_equal(type, "rdma")) /* whose work the hook does anyway */
			import_note(import, about, "its %.40s plugin is not carried over", type);
	}
	return found;
}

void import_attachment(struct import *import, const json_t *definition)
{
	const char *name = json_text_at(definition, "metadata.name") ?: "";
	const char *namespace = json_text_at(definition, "metadata.namespace") ?: "default";
	const char *resource =
		json_text_in(definition, "metadata.annotations", "k8s.v1.cni.cncf.io/resourceName");
	AUTO_FREE char *about = xasprintf("NetworkAttachmentDefinition %s/%s", namespace, name);
	AUTO_FREE char *class = xasprintf("%s.%s", name, namespace);
	json_auto_t *config = json_loads(json_text_at(definition, "spec.config") ?: "", 0, NULL);
	const json_t *plugin = find_plugin(import, about, config);

	if (!plugin || !resource) {
		import_note(import, about, "not imported, since it has no %s",
			    plugin ? "resourceName annotation" : "JSON config for sriov-cni");
		return;
	}
	if (import_find_class(import, class))
		return;

	AUTO_FREE char *pool = import_label(class);
	json_auto_t *vf = vf_settings(plugin);
	json_t *settings = json_pack("{ss ss ss sO* so*}", "apiVersion", "nic.dra/v1", "kind", "NicConfig",
				     "attach", "pod", "vf", json_object_size(vf) ? vf : NULL, "interface",
				     interface_settings(import, about, pool, import_member(plugin, "ipam")));

	import_add_class(import, class, resource, settings);
	import_note_others(import, about, plugin,
			   " type name cniVersion vlan vlanQoS vlanProto mac min_tx_rate max_tx_rate "
			   "link_state spoofchk "
			   "trust ipam logLevel logFile ");
	import_note(import, about,
		    "its class %s is open to every namespace; limit the group's namespaces if that matters",
		    class);
}
