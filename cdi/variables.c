#include "cdi/variables.h"

#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "nic/nic.h"

static const struct list_kind {
	const char *option;   /* in NicConfig's env */
	const char *variable; /* NULL: named after the device's resource */
	const char *lead;     /* NCCL takes names as prefixes unless the list opens with '=' */
	const char *fact;     /* what the list is of */
	const char *suffix;   /* of the NICDRA_* variable that holds the same */
	bool with_port;
} list_kinds[] = {
	{ "pcidevice", NULL, "", "pciAddress", "_PCI_ADDRESS", false },
	{ "nccl", "NCCL_IB_HCA", "=", "rdmaDevice", "_RDMA_DEVICE", true },
	{ "ucx", "UCX_NET_DEVICES", "", "rdmaDevice", "_RDMA_DEVICE", true },
};

/* Upper case, with '_' for each character in separators. */
static char *as_variable(char *name, const char *separators)
{
	for (char *at = name; *at; at++)
		*at = strchr(separators, *at) ? '_' : (char)toupper((unsigned char)*at);
	return name;
}

/* The name of the list that the device joins, which the caller frees, or NULL if it joins none. */
static char *list_name(const struct list_kind *kind, const struct record *record,
		       const struct record_device *device, const json_t *facts)
{
	if (!json_array_has_text(json_at(device->config, "env"), kind->option) ||
	    !json_text_at(facts, kind->fact))
		return NULL;
	if (kind->variable)
		return xstrdup(kind->variable);
	/* The SR-IOV device plugin keeps dashes. Without a resource, the driver and request stand in. */
	if (device->resource_name)
		return as_variable(xasprintf("PCIDEVICE_%s", device->resource_name), "./");
	return as_variable(xasprintf("PCIDEVICE_%s_%s", record->host.driver, device->request ?: "nic"), ".-");
}

/* One device's entry in PCIDEVICE_*_INFO, in the SR-IOV device plugin's shape. */
static json_t *device_plugin_info(const json_t *facts)
{
	static const struct {
		const char *prefix, *section, *key;
	} nodes[] = {
		{ "/dev/vfio/vfio", "vfio", "mount" },
		{ "/dev/vfio/", "vfio", "dev-mount" },
		{ "/dev/vhost-net", "vhost", "net-mount" },
		{ "/dev/net/tun", "vhost", "tun-mount" },
		{ "/dev/infiniband/uverbs", "rdma", "uverbs" },
		{ "/dev/infiniband/umad", "rdma", "umad" },
		{ "/dev/infiniband/issm", "rdma", "issm" },
		{ "/dev/infiniband/rdma_cm", "rdma", "rdma_cm" },
	};
	json_t *info = json_pack("{s{ss}}", "generic", "deviceID", json_text_at(facts, "pciAddress"));
	const json_t *node;
	size_t index;

	json_array_foreach(json_at(facts, "nodes"), index, node) {
		const char *path = json_text_at(node, "path");

		for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
			if (text_starts_with(path, nodes[i].prefix)) {
				json_set_text(json_ensure_object(info, nodes[i].section), nodes[i].key, path);
				break;
			}
		}
	}
	if (json_at(info, "rdma"))
		json_set_text(json_at(info, "rdma"), "rdma_dev", json_text_at(facts, "rdmaDevice"));
	return info;
}

static void add(json_t *variables, const char *name, const char *suffix, const char *value)
{
	AUTO_FREE char *text = value ? xasprintf("%s%s=%s", name, suffix, value) : NULL;

	if (text)
		json_array_append_new(variables, json_string(text_sanitize(text)));
}

static void add_list(json_t *variables, const struct list_kind *kind, const char *name,
		     const struct record *record, const char *container, const json_t *all_facts)
{
	json_auto_t *members = json_object();
	AUTO_FREE char *list = NULL;

	for (size_t i = 0; i < record->device_count; i++) {
		const json_t *facts = json_array_get(all_facts, i);
		AUTO_FREE char *joins = list_name(kind, record, &record->devices[i], facts);
		const char *member = json_text_at(facts, kind->fact);

		if (!text_equal(joins, name) || !text_equal(record->devices[i].container, container) ||
		    json_object_get(members, member))
			continue;
		json_object_set_new(members, member,
				    kind->variable ? json_true() : device_plugin_info(facts));
		text_append(&list, ",", "%s%s", list ? "" : kind->lead, member);
		if (kind->with_port)
			text_append(&list, ":", "%lld", json_int_at(facts, "rdmaPort", 1));
	}
	add(variables, name, "", list);
	if (!kind->variable) {
		AUTO_FREE char *info = json_dumps(members, JSON_COMPACT | JSON_SORT_KEYS);

		add(variables, name, "_INFO", info);
	}
}

json_t *variables_for(const struct record *record, const json_t *facts, size_t position)
{
	const struct record_device *device = &record->devices[position];
	const json_t *own = json_array_get(facts, position);
	AUTO_FREE char *stem = as_variable(xasprintf("NICDRA_%s_%s", record->alias, device->key), "-.");
	json_t *variables = json_array();

	add(variables, stem, "_PCI_ADDRESS", json_text_at(own, "pciAddress"));
	/* A CNI plugin chooses its own name, after the spec is written. */
	if (!record_device_attaches(device, "cni"))
		add(variables, stem, "_IFNAME", json_text_at(own, "ifName"));
	add(variables, stem, "_RDMA_DEVICE", json_text_at(own, "rdmaDevice"));
	for (size_t i = 0; i < ARRAY_SIZE(list_kinds); i++) {
		AUTO_FREE char *name = list_name(&list_kinds[i], record, device, own);

		if (name)
			add_list(variables, &list_kinds[i], name, record, device->container, facts);
	}
	return variables;
}

static const char *last_value(const json_t *environment, const char *name)
{
	AUTO_FREE char *prefix = xasprintf("%s=", name);

	for (size_t i = json_array_size(environment); i-- > 0;) {
		const char *entry = json_string_value(json_array_get(environment, i));

		if (entry && text_starts_with(entry, prefix))
			return entry + strlen(prefix);
	}
	return "";
}

static bool was_given(const struct list_kind *kind, const json_t *environment, const char *member)
{
	AUTO_FREE char *ending = xasprintf("%s=%s", kind->suffix, member);

	for (size_t i = 0; i < json_array_size(environment); i++) {
		const char *entry = json_string_value(json_array_get(environment, i));

		if (entry && text_starts_with(entry, "NICDRA_") && text_ends_with(entry, ending))
			return true;
	}
	return false;
}

static int check_list(const struct list_kind *kind, const char *name, const char *own,
		      const json_t *environment, struct error *err)
{
	const char *value = last_value(environment, name);
	AUTO_FREE char *list = xstrdup(value + strspn(value, kind->lead));
	bool listed = false;

	for (char *rest, *member = strtok_r(list, ",", &rest); member; member = strtok_r(NULL, ",", &rest)) {
		if (kind->with_port)
			member[strcspn(member, ":")] = '\0';
		if (!was_given(kind, environment, member))
			return error_set(err, -EINVAL,
					 "%s names %s, which this container was not given: let the container "
					 "name the whole claim, or give each container a claim of its own",
					 name, member);
		listed |= text_equal(member, own);
	}
	if (!listed)
		return error_set(err, -EINVAL,
				 "%s lacks %s, because another claim of this container sets it too: request "
				 "all these devices in one claim",
				 name, own);
	return 0;
}

int variables_check_lists(const struct record *record, const struct record_device *device,
			  const json_t *environment, struct error *err)
{
	json_auto_t *facts = nic_describe(record, device);
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(list_kinds); i++) {
		const struct list_kind *kind = &list_kinds[i];
		AUTO_FREE char *name = list_name(kind, record, device, facts);

		if (name)
			rc = check_list(kind, name, json_text_at(facts, kind->fact), environment, err);
	}
	return rc;
}
