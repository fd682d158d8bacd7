#include "cdi/variables.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"

/* A device's own variables. */
enum own_variable { OWN_PCI_ADDRESS, OWN_IFNAME, OWN_RDMA_DEVICE, OWN_VARIABLE_COUNT };

static const char *const own_suffixes[] = { "_PCI_ADDRESS", "_IFNAME", "_RDMA_DEVICE" };

static const struct list_kind {
	const char *option;   /* in NicConfig's env */
	const char *variable; /* NULL: named after the device's resource */
	const char *lead;     /* NCCL takes names as prefixes unless the list opens with '=' */
	enum own_variable of;
	bool with_port;
	const char *traffic_class; /* the variable from which that library takes it, or NULL */
} list_kinds[] = {
	{ "pcidevice", NULL, "", OWN_PCI_ADDRESS, false, NULL },
	{ "nccl", "NCCL_IB_HCA", "=", OWN_RDMA_DEVICE, true, "NCCL_IB_TC" },
	{ "ucx", "UCX_NET_DEVICES", "", OWN_RDMA_DEVICE, true, "UCX_IB_TRAFFIC_CLASS" },
};

static const char *own_value(const struct record_device *device, const struct nic_description *description,
			     enum own_variable which)
{
	/* A CNI plugin chooses its own name, after the spec is written. */
	if (which == OWN_IFNAME)
		return device->settings.attach == ATTACH_CNI ? NULL : description->ifname;
	return which == OWN_PCI_ADDRESS ? description->pci_address : description->rdma_device;
}

/* The name of the list that the device joins, which the caller frees, or NULL if it joins none. */
static char *list_name(const struct list_kind *kind, const struct record *record,
		       const struct record_device *device, const struct nic_description *description)
{
	const struct nic_settings *settings = &device->settings;

	if (!json_array_has_text(settings->env, kind->option) || !own_value(device, description, kind->of))
		return NULL;
	if (kind->variable)
		return xstrdup(kind->variable);
	/* The SR-IOV device plugin keeps dashes. Without a resource, the driver and request stand in. */
	if (device->resource_name)
		return text_as_variable(xasprintf("PCIDEVICE_%s", device->resource_name), "./");
	return text_as_variable(xasprintf("PCIDEVICE_%s_%s", record->host.driver, device->request ?: "nic"),
				".-");
}

/* One device's entry in PCIDEVICE_*_INFO, in the SR-IOV device plugin's shape. */
static json_t *device_plugin_info(const struct record_device *device,
				  const struct nic_description *description)
{
	static const struct {
		const char *prefix, *section, *key;
	} nodes[] = {
		{ "/dev/vfio/vfio", "vfio", "mount" },
		{ "/dev/vfio/devices/", NULL, NULL },
		{ "/dev/vfio/", "vfio", "dev-mount" },
		{ "/dev/vhost-net", "vhost", "net-mount" },
		{ "/dev/net/tun", "vhost", "tun-mount" },
		{ "/dev/infiniband/uverbs", "rdma", "uverbs" },
		{ "/dev/infiniband/umad", "rdma", "umad" },
		{ "/dev/infiniband/issm", "rdma", "issm" },
		{ "/dev/infiniband/rdma_cm", "rdma", "rdma_cm" },
	};
	json_t *info = json_pack("{s{ss}}", "generic", "deviceID", description->pci_address);

	for (size_t n = 0; n < description->nodes.count; n++) {
		const char *path = description->nodes.items[n].path;

		for (size_t i = 0; i < ARRAY_SIZE(nodes); i++) {
			if (!text_starts_with(path, nodes[i].prefix))
				continue;
			if (nodes[i].section)
				json_set_text(json_ensure_object(info, nodes[i].section), nodes[i].key, path);
			break;
		}
	}
	if (json_at(info, "rdma"))
		json_set_text(json_at(info, "rdma"), "rdma_dev", description->rdma_device);
	if (device->settings.additional_info)
		json_object_set_new(info, "extra", json_deep_copy(device->settings.additional_info));
	return info;
}

static void add(json_t *variables, const char *name, const char *suffix, const char *value)
{
	AUTO_FREE char *text = value ? xasprintf("%s%s=%s", name, suffix, value) : NULL;

	if (text)
		json_array_append_new(variables, json_string(text_sanitize(text)));
}

static void add_list(json_t *variables, const struct list_kind *kind, const char *name,
		     const struct record *record, const char *container, const struct claim_description *all)
{
	json_auto_t *members = json_object();
	AUTO_FREE char *list = NULL;

	for (size_t i = 0; i < record->device_count; i++) {
		const struct nic_description *description = &all->devices[i];
		AUTO_FREE char *joins = list_name(kind, record, &record->devices[i], description);
		const char *member = own_value(&record->devices[i], description, kind->of);

		if (!text_equal(joins, name) || !text_equal(record->devices[i].container, container) ||
		    json_object_get(members, member))
			continue;
		json_object_set_new(members, member,
				    kind->variable ? json_true()
						   : device_plugin_info(&record->devices[i], description));
		if (!kind->with_port)
			text_append(&list, ",", "%s%s", list ? "" : kind->lead, member);
		else if (!description->rdma_ports)
			text_append(&list, ",", "%s%s:%d", list ? "" : kind->lead, member,
				    description->rdma_port ?: 1);
		for (unsigned left = kind->with_port ? description->rdma_ports : 0; left; left &= left - 1)
			text_append(&list, ",", "%s%s:%d", list ? "" : kind->lead, member,
				    __builtin_ffs((int)left));
	}
	add(variables, name, "", list);
	if (!kind->variable) {
		AUTO_FREE char *info = json_dumps(members, JSON_COMPACT | JSON_SORT_KEYS);

		add(variables, name, "_INFO", info);
	}
}

/* items are texts, or routes, of which the destinations are meant. */
static void add_joined(json_t *variables, const char *stem, const char *suffix, const json_t *items)
{
	AUTO_FREE char *list = NULL;
	const json_t *item;
	size_t i;

	json_array_foreach(items, i, item) {
		const char *text = json_text_at(item, "destination") ?: json_string_value(item);

		text_append(&list, ",", "%s", text ?: "");
	}
	add(variables, stem, suffix, list);
}

char *variables_stem(const struct record *record, const struct record_device *device)
{
	return text_as_variable(xasprintf("NICDRA_%s_%s", record->alias, device->key), "-.");
}

/* Those that follow from the settings alone, in a new object. */
static json_t *fixed_variables(const struct nic_settings *settings)
{
	json_t *fixed = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(list_kinds); i++)
		if (settings->rdma.traffic_class >= 0 && list_kinds[i].traffic_class &&
		    json_array_has_text(settings->env, list_kinds[i].option))
			json_object_set_new(fixed, list_kinds[i].traffic_class,
					    json_sprintf("%d", settings->rdma.traffic_class));
	json_object_update(fixed, (json_t *)settings->variables);
	return fixed;
}

int variables_check_agree(const struct record_device *device, const struct record_device *other,
			  struct error *err)
{
	json_auto_t *own = fixed_variables(&device->settings), *theirs = fixed_variables(&other->settings);
	const char *name;
	json_t *value;

	json_object_foreach(own, name, value) {
		const json_t *rival = json_object_get(theirs, name);

		if (rival && !json_equal(rival, value))
			return error_set(
				err, -EINVAL,
				"it sets %s to \"%.80s\", and the container's device %s sets it to "
				"\"%.80s\"; make the two agree, or give them to different containers",
				name, json_string_value(value), other->offer, json_string_value(rival));
	}
	return 0;
}

json_t *variables_for(const struct record *record, const struct claim_description *description,
		      size_t position)
{
	const struct record_device *device = &record->devices[position];
	const struct nic_description *own = &description->devices[position];
	AUTO_FREE char *stem = variables_stem(record, device);
	json_auto_t *fixed = fixed_variables(&device->settings);
	json_t *variables = json_array(), *value;
	const char *key;

	json_object_foreach(fixed, key, value)
		add(variables, key, "", json_string_value(value));
	for (enum own_variable which = 0; which < OWN_VARIABLE_COUNT; which++)
		add(variables, stem, own_suffixes[which], own_value(device, own, which));
	for (size_t i = 0; i < json_array_size(own->vlans); i++) {
		const json_t *vlan = json_array_get(own->vlans, i);
		AUTO_FREE char *suffix = xasprintf("_VLAN_%lld_IFNAME", json_int_at(vlan, "id", 0));

		add(variables, stem, suffix, json_text_at(vlan, "ifName"));
	}
	if (device->settings.attach == ATTACH_VFIO) {
		add_joined(variables, stem, "_ADDRESSES", own->addresses);
		add_joined(variables, stem, "_GATEWAYS", own->gateways);
		add_joined(variables, stem, "_ROUTES", own->routes);
	}
	for (size_t i = 0; i < ARRAY_SIZE(list_kinds); i++) {
		AUTO_FREE char *name = list_name(&list_kinds[i], record, device, own);

		if (name)
			add_list(variables, &list_kinds[i], name, record, device->container, description);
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

/* A port that has come up since does no harm, and waits for the container's next start. */
static bool names_a_dead_port(const struct list_kind *kind, const struct nic_description *description,
			      const json_t *environment)
{
	const char *value = last_value(environment, kind->variable);
	AUTO_FREE char *list = xasprintf(",%s,", value + strspn(value, kind->lead));

	for (unsigned dead = description->rdma_ports ? ~description->rdma_ports : 0; dead; dead &= dead - 1) {
		AUTO_FREE char *member =
			xasprintf(",%s:%d,", description->rdma_device, __builtin_ffs((int)dead));

		if (strstr(list, member))
			return true;
	}
	return false;
}

bool variables_are_current(const struct record *record, const struct record_device *device,
			   const struct nic_description *description, const json_t *environment)
{
	AUTO_FREE char *stem = variables_stem(record, device);

	for (enum own_variable which = 0; which < OWN_VARIABLE_COUNT; which++) {
		AUTO_FREE char *name = xasprintf("%s%s", stem, own_suffixes[which]);
		AUTO_FREE char *value = xstrdup(own_value(device, description, which));

		if (value && !text_equal(last_value(environment, name), text_sanitize(value)))
			return false;
	}
	for (const struct list_kind *kind = list_kinds; kind < list_kinds + ARRAY_SIZE(list_kinds); kind++) {
		if (kind->with_port && json_array_has_text(device->settings.env, kind->option) &&
		    names_a_dead_port(kind, description, environment))
			return false;
	}
	return true;
}

static bool was_given(const struct list_kind *kind, const json_t *environment, const char *member)
{
	AUTO_FREE char *ending = xasprintf("%s=%s", own_suffixes[kind->of], member);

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
	AUTO(nic_description_clear) struct nic_description description = nic_describe(record, device);
	int rc = 0;

	for (size_t i = 0; rc == 0 && i < ARRAY_SIZE(list_kinds); i++) {
		const struct list_kind *kind = &list_kinds[i];
		AUTO_FREE char *name = list_name(kind, record, device, &description);

		if (name)
			rc = check_list(kind, name, own_value(device, &description, kind->of), environment,
					err);
	}
	return rc;
}
