/* Each object is turned into the CNI config that its operator's template makes of it. */
#include "plugin/import/networks/operator_networks.h"

#include <string.h>

#include "base/text.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/networks/network.h"

#define NVIDIA_PREFIX "nvidia.com/"

enum spec_form {
	SPEC_PLAIN,
	SPEC_ALWAYS,  /* a number that the template writes even if it is 0 */
	SPEC_SWITCH,  /* on or off; the operator passes nothing else on */
	SPEC_JSON,    /* an object, as text */
	SPEC_PLUGINS, /* objects with commas between them, as text */
};

struct spec_key {
	const char *key, *cni_key;
	enum spec_form form;
};

static const struct spec_key sriov_keys[] = {
	{ "vlan", "vlan", SPEC_ALWAYS },
	{ "vlanQoS", "vlanQoS", SPEC_ALWAYS },
	{ "vlanProto", "vlanProto", SPEC_PLAIN },
	{ "spoofChk", "spoofchk", SPEC_SWITCH },
	{ "trust", "trust", SPEC_SWITCH },
	{ "minTxRate", "min_tx_rate", SPEC_PLAIN },
	{ "maxTxRate", "max_tx_rate", SPEC_PLAIN },
	{ "linkState", "link_state", SPEC_PLAIN },
	{ "logLevel", "logLevel", SPEC_PLAIN },
	{ "logFile", "logFile", SPEC_PLAIN },
	{ "capabilities", "capabilities", SPEC_JSON },
	{ "metaPlugins", "plugins", SPEC_PLUGINS },
	{ 0 },
};
static const struct spec_key ib_keys[] = {
	{ "linkState", "link_state", SPEC_PLAIN },
	{ "capabilities", "capabilities", SPEC_JSON },
	{ "metaPlugins", "plugins", SPEC_PLUGINS },
	{ 0 },
};
static const struct spec_key host_device_keys[] = { { "metaPlugins", "plugins", SPEC_PLUGINS }, { 0 } };
static const struct spec_key macvlan_keys[] = {
	{ "master", "master", SPEC_PLAIN },
	{ "mode", "mode", SPEC_PLAIN },
	{ "mtu", "mtu", SPEC_PLAIN },
	{ "metaPlugins", "plugins", SPEC_PLUGINS },
	{ 0 },
};
static const struct spec_key ipoib_keys[] = { { "master", "master", SPEC_PLAIN }, { 0 } };
static const struct spec_key no_keys[] = { { 0 } };

static const struct network_kind {
	const char *api_group, *kind, *type;
	const struct spec_key *keys; /* other than ipam, which all have */
	bool has_resource;
} kinds[] = {
	{ SRIOV_OPERATOR_GROUP, "SriovNetwork", "sriov", sriov_keys, true },
	{ SRIOV_OPERATOR_GROUP, "SriovIBNetwork", "ib-sriov", ib_keys, true },
	{ SRIOV_OPERATOR_GROUP, "OVSNetwork", "ovs", no_keys, true },
	{ NVIDIA_OPERATOR_GROUP, "HostDeviceNetwork", "host-device", host_device_keys, true },
	{ NVIDIA_OPERATOR_GROUP, "MacvlanNetwork", "macvlan", macvlan_keys, false },
	{ NVIDIA_OPERATOR_GROUP, "IPoIBNetwork", "ipoib", ipoib_keys, false },
};

/* The JSON in a key's text, which moves to the CNI config and is accounted for there. NULL if it is broken.
 */
static json_t *read_embedded(struct source *source, const json_t *spec, const struct spec_key *row)
{
	const char *text = take_text(source, spec, row->key);
	struct source *holder = source;

	if (text && row->form == SPEC_PLUGINS) {
		holder = source_derive(source, NULL, json_pack("{so}", row->key, json_sprintf("[%s]", text)));
		spec = holder->value;
	}

	struct source *inner = take_json(holder, spec, row->key);
	json_t *value = inner ? json_incref(inner->value) : NULL;
	if (inner) {
		json_decref(inner->value);
		inner->value = json_object();
	}
	return value;
}

static bool render_key(struct source *source, const json_t *spec, const struct spec_key *row, json_t *plugin)
{
	const json_t *given = source_peek(source, spec, row->key);
	const char *text = json_string_value(given);

	if (!given || (text && text_is_blank(text))) {
		take_whole(source, spec, row->key);
		if (row->form == SPEC_ALWAYS)
			json_object_set_new(plugin, row->cni_key, json_integer(0));
	} else if (row->form == SPEC_JSON || row->form == SPEC_PLUGINS) {
		if (json_object_set_new(plugin, row->cni_key, read_embedded(source, spec, row)) < 0) {
			source_refuse(source, "its %s is not JSON in a text", row->key);
			return false;
		}
	} else if (row->form != SPEC_SWITCH || !text || text_equal(text, "on") || text_equal(text, "off")) {
		json_object_set(plugin, row->cni_key, take_whole(source, spec, row->key));
	}
	return true;
}

/* NULL after a note. */
static struct source *render(struct source *source, const json_t *spec, const struct network_kind *kind)
{
	static const struct spec_key ipam = { "ipam", "ipam", SPEC_JSON };
	json_auto_t *plugin = json_pack("{ss ss}", "name", source->name, "type", kind->type);
	bool sound = render_key(source, spec, &ipam, plugin);

	for (const struct spec_key *row = kind->keys; sound && row->key; row++)
		sound = render_key(source, spec, row, plugin);
	if (!sound)
		return NULL;

	json_t *chain = json_incref(json_at(plugin, "plugins"));
	if (!chain)
		return source_derive(source, NULL, TAKE(plugin));
	json_object_del(plugin, "plugins");
	json_array_insert(chain, 0, plugin);
	return source_derive(source, NULL, json_pack("{ss so}", "name", source->name, "plugins", chain));
}

static char *read_resource_name(struct source *source, const json_t *spec, const struct network_kind *kind)
{
	const char *name = kind->has_resource ? take_text(source, spec, "resourceName") : NULL;

	if (!name)
		return NULL;
	if (text_equal(kind->api_group, SRIOV_OPERATOR_GROUP))
		return import_operator_resource(source->import, name);
	return xasprintf("%s%s", text_starts_with(name, NVIDIA_PREFIX) ? "" : NVIDIA_PREFIX, name);
}

/* A dump has both the object and the definition that was made from it, and Multus goes by the latter. */
static bool has_definition(struct source *source, const char *namespace, const char *name)
{
	const struct network *network = import_find_network(source->import, namespace, name);

	if (!network || !text_equal(network->source->kind, "NetworkAttachmentDefinition"))
		return false;
	take_rest(source, source->value);
	import_advise(source->import,
		      "where the input has an attachment definition and the operator's object "
		      "of the same name, the definition counts, as it does for Multus");
	return true;
}

static void read_object(struct source *source, const struct network_kind *kind)
{
	const json_t *spec = take_object(source, source->value, "spec");
	/* NVIDIA's kinds belong to no namespace. */
	const char *namespace = take_text(source, spec, "networkNamespace")
					?: text_equal(kind->api_group, SRIOV_OPERATOR_GROUP)
					   ? source->namespace
					   : "default";

	if (has_definition(source, namespace, source->name))
		return;

	AUTO_FREE char *resource = read_resource_name(source, spec, kind);
	struct network *network = network_new(source, namespace, source->name, resource);
	if (network && kind->has_resource && !resource)
		source_refuse(source, "it has no resourceName");
	else if (network)
		network_read(network, render(source, spec, kind));
}

/* OpenShift's short form of a macvlan network. Its addresses come by DHCP unless it says otherwise. */
static json_t *render_simple_macvlan(struct source *source, const json_t *simple)
{
	const json_t *addressing = take_object(source, simple, "ipamConfig"), *route;
	const json_t *written = take_object(source, addressing, "staticIPAMConfig");
	const char *type = take_text(source, addressing, "type") ?: "dhcp";
	AUTO_FREE char *mode = text_lower(xstrdup(take_text(source, simple, "mode")));
	json_t *ipam = json_pack("{ss sO* sO*}", "type",
				 strcasecmp(type, "static") == 0 ? "static"
				 : strcasecmp(type, "dhcp") == 0 ? "dhcp"
								 : type,
				 "addresses", take_whole(source, written, "addresses"), "dns",
				 take_whole(source, written, "dns"));
	size_t i;

	json_array_foreach(take_list(source, written, "routes"), i, route)
		json_array_append_new(json_ensure_array(ipam, "routes"),
				      json_pack("{ss* ss*}", "dst", take_text(source, route, "destination"),
						"gw", take_text(source, route, "gateway")));
	return json_pack("{ss ss* ss* sO* so}", "type", "macvlan", "master",
			 take_text(source, simple, "master"), "mode", mode, "mtu",
			 take_whole(source, simple, "mtu"), "ipam", ipam);
}

/* Each entry becomes an object of the input, so that one can be left and the others carried over. */
static void read_additional_network(struct source *cluster, const json_t *entry)
{
	struct import *import = cluster->import;
	const char *name = json_text_at(entry, "name") ?: "";
	const char *namespace = json_string_length(json_at(entry, "namespace"))
					? json_text_at(entry, "namespace")
					: "default";

	if (has_definition(cluster, namespace, name))
		return;

	json_auto_t *object = json_pack("{ss s{ss ss} sO}", "kind", "additionalNetwork", "metadata", "name",
					name, "namespace", namespace, "spec", entry);
	struct source *source = source_new(import, cluster->file, object, NULL), *config;
	source->line = cluster->line;
	*APPEND(import->sources, import->source_count) = source;

	struct network *network = network_new(source, namespace, name, NULL);
	if (!network)
		return;
	take_object(source, object, "spec");
	take_ignored(source, entry, "name namespace");
	if (text_equal(take_text(source, entry, "type"), "SimpleMacvlan"))
		config = source_derive(
			source, NULL,
			render_simple_macvlan(source, take_object(source, entry, "simpleMacvlanConfig")));
	else if (!(config = take_json(source, entry, "rawCNIConfig")))
		source_refuse(source, "it has no rawCNIConfig that can be read");
	network_read(network, config);
}

void import_operator_networks(struct import *import)
{
	const json_t *entry;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(kinds); i++)
		SOURCE_FOREACH(source, import, kinds[i].api_group, kinds[i].kind)
			read_object(source, &kinds[i]);
	SOURCE_FOREACH(cluster, import, "operator.openshift.io", "Network") {
		json_array_foreach(json_at(cluster->value, "spec.additionalNetworks"), i, entry) {
			take_rest(cluster, cluster->value); /* which is about the pods' own network */
			read_additional_network(cluster, entry);
		}
	}
}
