/* The CNI plugins that move a whole device into the pod. */
#include <fnmatch.h>
#include <string.h>

#include "base/text.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/networks/cni_plugins.h"

/* The group for one device that a config names, borrowed; or NULL, after a note. It goes first, since a
 * device joins the first group that selects it. */
static json_t *group_of_device(struct source *plugin, const char *selector, const char *value)
{
	json_t *groups = plugin->import->groups, *group;
	AUTO_FREE char *about = xasprintf("device-%s", value);
	json_auto_t *select = json_pack("{s[s]}", selector, value);
	size_t i;

	json_array_foreach(groups, i, group)
		if (json_equal(json_at(group, "select"), select) && !json_at(group, "resourceName") &&
		    !json_at(group, "share"))
			return group;

	group = import_add_group(plugin, about,
				 json_pack("{sO sb s{s{sb}}}", "select", select, "reserved", true, "defaults",
					   "rdma", "verbs", false));
	if (group)
		import_move_last_group(plugin->import, 0);
	return group;
}

bool cni_use_device(struct network *network, struct source *plugin, const char *selector, const char *value)
{
	const json_t *group = group_of_device(plugin, selector, value);

	if (!group) {
		source_refuse(plugin, "its device cannot be selected");
		return false;
	}
	free(network->group);
	network->group = xstrdup(json_text_at(group, "name"));
	if (text_equal(selector, "pciAddresses"))
		json_object_set_new(network->config, "keepVfio", json_true());
	import_advise(
		plugin->import,
		"group %s offers %s on each node that has it, unless the host is using it; it may need a "
		"nodeSelector or takeFromHost",
		network->group, value);
	return true;
}

/* Multus writes the address of the pod's device over both of these keys. Without a resource, key counts. */
static bool use_resource_or(struct network *network, struct source *plugin, const char *key,
			    const char *address)
{
	take_ignored(plugin, plugin->value, "deviceID pciBusID");
	if (network->resource)
		return true;
	if (address)
		return cni_use_device(network, plugin, "pciAddresses", address);
	source_refuse(network->source,
		      "it names no device; give it the annotation k8s.v1.cni.cncf.io/resourceName, or %s",
		      key);
	return false;
}

static bool use_function(struct network *network, struct source *plugin)
{
	return use_resource_or(network, plugin, "deviceID", take_text(plugin, plugin->value, "deviceID"));
}

/* A member of any type, but NULL for an empty text, which the plugins take for none. */
static json_t *take_value(struct source *plugin, const json_t *object, const char *key)
{
	json_t *value = take_whole(plugin, object, key);

	return text_equal(json_string_value(value), "") ? NULL : value;
}

/* sriov-cni takes any text but "on" for off. */
static json_t *read_switch(struct source *plugin, const char *key, json_t *value)
{
	const char *text = json_string_value(value);

	if (text && !text_equal(text, "on") && !text_equal(text, "off"))
		source_advise(plugin, "%s stays off, which is what sriov-cni makes of \"%.40s\"", key, text);
	return text ? json_boolean(text_equal(text, "on")) : json_incref(value);
}

static json_t *read_lower_case(struct source *plugin, const char *key, json_t *value)
{
	AUTO_FREE char *text = text_lower(xstrdup(json_string_value(value)));

	(void)plugin;
	(void)key;
	return json_text(text) ?: json_incref(value);
}

static const struct vf_key {
	const char *key, *field;
	json_t *(*convert)(struct source *plugin, const char *key, json_t *value);
	bool confines;   /* without it the pod would have more than before */
	bool needs_vlan; /* The operator writes these even without a VLAN, where they mean nothing. */
} vf_keys[] = {
	{ "vlan", "vf.vlan", .confines = true },
	{ "vlanQoS", "vf.qos", .needs_vlan = true },
	{ "vlanProto", "vf.vlanProto", read_lower_case, .confines = true, .needs_vlan = true },
	{ "mac", .field = "vf.mac" },
	{ "max_tx_rate", "vf.maxTxRateMbps", .confines = true },
	{ "min_tx_rate", .field = "vf.minTxRateMbps" },
	{ "spoofchk", "vf.spoofCheck", read_switch, .confines = true },
	{ "trust", "vf.trust", .convert = read_switch },
	{ "link_state", .field = "vf.linkState" },
};

static bool read_vf_key(struct network *network, struct source *plugin, const struct vf_key *row)
{
	json_t *given = take_value(plugin, plugin->value, row->key);
	json_auto_t *value =
		given && row->convert ? row->convert(plugin, row->key, given) : json_incref(given);
	struct error err;

	if (value && row->needs_vlan && json_int_at(network->config, "vf.vlan", 0) == 0) {
		if (json_integer_value(value) || text_equal(json_string_value(value), "802.1ad"))
			source_left(plugin, "%s is not carried over: it needs a vlan", row->key);
	} else if (!row->confines) {
		network_set(network, plugin, row->key, row->field, value);
	} else if (value && network_try(network, row->field, value, &err) < 0) {
		source_refuse(plugin, "its %s cannot be kept: %s", row->key, err.text);
		return false;
	}
	return true;
}

bool cni_read_sriov(struct network *network, struct source *plugin)
{
	for (size_t i = 0; i < ARRAY_SIZE(vf_keys); i++)
		if (!read_vf_key(network, plugin, &vf_keys[i]))
			return false;
	network_set(network, plugin, "runtimeConfig.mac", "vf.mac",
		    take_value(plugin, cni_runtime_config(plugin), "mac"));
	if (take_whole(plugin, plugin->value, "mtu"))
		source_advise(plugin, "mtu is dropped, since sriov-cni never set it; the class can have an "
				      "interface.mtu");
	take_ignored(plugin, plugin->value, "master"); /* It looks the PF up itself. */
	return use_function(network, plugin);
}

/* ib-sriov does nothing with the key. ib-kubernetes reads it, with or without ibKubernetesEnabled, gives the
 * pod a GUID, and has the subnet manager make the partition that GUID's first. */
static bool read_partition(struct network *network, struct source *plugin)
{
	bool required = take_bool(plugin, plugin->value, "ibKubernetesEnabled", false);
	json_auto_t *pkey = read_lower_case(plugin, "pkey", take_value(plugin, plugin->value, "pkey"));
	const char *text = json_string_value(pkey);
	struct error err;

	if (required)
		source_left(plugin, "ibKubernetesEnabled is not carried over: ib-kubernetes does not see "
				    "claims, so a pod has its VF's own GUID");
	if (!pkey)
		return true;
	if (text_equal(text, "0x7fff") || text_equal(text, "0xffff")) {
		source_changed(plugin, "pkey is not needed, since it is the default partition's");
	} else if (network_is_vfio(network)) {
		source_left(plugin, "pkey is not carried over: a function that is bound to vfio has no "
				    "link; put the VFs' own GUIDs in the partition");
	} else if (network_try(network, "interface.pkey", pkey, &err) < 0) {
		source_refuse(plugin, "its pkey cannot be kept: %s", err.text);
		return false;
	} else {
		source_changed(
			plugin,
			"pkey gives the pod a child link in that partition, so put the VFs' own GUIDs "
			"in it; if ib-kubernetes never ran, the key did nothing and you can delete it");
	}
	return true;
}

bool cni_read_ib_sriov(struct network *network, struct source *plugin)
{
	json_t *of_args = take_value(plugin, cni_args(plugin), "guid");

	network->vfio = take_bool(plugin, plugin->value, "vfioPciMode", false);
	network_set(network, plugin, "link_state", "vf.linkState",
		    take_value(plugin, plugin->value, "link_state"));
	network_set(network, plugin, "the GUID", "vf.guid",
		    take_value(plugin, cni_runtime_config(plugin), "infinibandGUID") ?: of_args);
	if (take_value(plugin, plugin->value, "guid"))
		source_advise(plugin,
			      "guid is dropped, since ib-sriov reads it only from args.cni; the class can "
			      "have a vf.guid");
	/* It needs the exclusive mode, and in that mode the hook moves the RDMA device anyway. */
	take_ignored(plugin, plugin->value, "rdmaIsolation master");
	return use_function(network, plugin) && read_partition(network, plugin);
}

/* The function that a path in /sys/devices ends in, which the caller frees; or NULL. */
static char *function_of_path(const char *path)
{
	AUTO_FREE char *copy = xstrdup(path);
	const char *found = NULL;

	for (char *rest = copy, *part; (part = strsep(&rest, "/"));)
		if (*part && !text_starts_with(part, "virtio"))
			found = fnmatch("*:??:??.?", part, 0) == 0 ? part : NULL;
	return xstrdup(found);
}

/* No group selects by MAC, which a pod can change. A name that is made from it stays as it is. */
static bool use_link_with_mac(struct network *network, struct source *plugin, const char *mac)
{
	AUTO_FREE char *name = xstrdup("enx");

	for (const char *at = mac; *at; at++)
		if (!strchr(":-.", *at))
			text_append(&name, "", "%c", *at);
	text_lower(name);
	if (strlen(name) != strlen("enx") + 12 || strspn(name + strlen("enx"), "0123456789abcdef") != 12) {
		source_refuse(plugin,
			      "its hwaddr is no Ethernet address; name the link with device or pciBusID");
		return false;
	}
	source_left(plugin,
		    "a group cannot select by hwaddr, so it selects the name %s; give the link that "
		    "alternative name, unless systemd has",
		    name);
	return cni_use_device(network, plugin, "ifNames", name);
}

/* The first of device, hwaddr, kernelpath and the PCI address counts, even beside a resource. */
bool cni_read_host_device(struct network *network, struct source *plugin)
{
	const char *name = take_text(plugin, plugin->value, "device");
	const char *mac = take_text(plugin, plugin->value, "hwaddr");
	const char *path = take_text(plugin, plugin->value, "kernelpath");
	const char *address = take_text(plugin, plugin->value, "pciBusID");
	const char *id = take_text(plugin, cni_runtime_config(plugin), "deviceID");
	AUTO_FREE char *function = path ? function_of_path(path) : NULL;

	take_ignored(plugin, plugin->value, "deviceID");
	if (name)
		return cni_use_device(network, plugin, "ifNames", name);
	if (mac)
		return use_link_with_mac(network, plugin, mac);
	if (function)
		return cni_use_device(network, plugin, "pciAddresses", function);
	if (!path)
		return use_resource_or(network, plugin, "device or pciBusID", id ?: address);
	source_refuse(plugin,
		      "its kernelpath does not end in a PCI function; name the link with device or pciBusID");
	return false;
}
