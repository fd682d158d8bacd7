/* Goes through a device plugin's config, and reads the pools of the SR-IOV network device plugin. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/devices/devices.h"
#include "plugin/import/devices/selectors.h"

void devices_leave_pool(const struct resource_pool *pool, const char *reason)
{
	source_left(pool->source, "%s: not imported, since %s", pool->resource, reason);
	take_rest(pool->source, pool->from);
}

static enum resource_driver driver_of(const struct resource_pool *pool, const json_t *selector)
{
	const json_t *drivers = json_at(selector, "drivers");
	size_t vfio = 0, count = json_array_size(drivers);

	for (size_t i = 0; i < count; i++) {
		const char *name = json_string_value(json_array_get(drivers, i));

		vfio += strstr(name, "vfio") != NULL;
		if (text_equal(name, "uio") || text_equal(name, "igb_uio"))
			source_left(
				pool->source,
				"%s: drivers: nicdra gives no /dev/uio; bind the devices on %s to vfio-pci",
				pool->resource, name);
	}
	if (json_at(selector, "isRdma") || json_at(selector, "pKeys") ||
	    json_array_has_text(json_at(selector, "types"), "sf"))
		return RESOURCE_KERNEL;
	return count == 0 || (vfio > 0 && vfio < count) ? RESOURCE_EITHER
	       : vfio                                   ? RESOURCE_VFIO
							: RESOURCE_KERNEL;
}

/* The plugin skips a pool that has a value of the wrong type. These would select more if they were ignored.
 */
static bool is_well_typed(const struct source *source, const json_t *selector)
{
	const json_t *rdma = source_peek(source, selector, "isRdma");
	const json_t *vdpa = source_peek(source, selector, "vdpaType");
	const json_t *profiles = source_peek(source, selector, "ddpProfiles");

	return json_is_object(selector) && (!rdma || json_is_boolean(rdma)) &&
	       (!vdpa || json_is_string(vdpa)) && (!profiles || json_is_array(profiles));
}

/* Returns our selector, which the caller owns, or NULL if it selects nothing. */
static json_t *read_selector(const struct resource_pool *pool, const json_t *from, bool auxiliary)
{
	static const char *const of_pci[] = { "vendors",     "devices", "drivers",     "pciAddresses",
					      "acpiIndexes", "pfNames", "rootDevices", "linkTypes",
					      "pKeys",       NULL };
	static const char *const of_auxiliary[] = { "auxTypes", "vendors",     "devices",   "drivers",
						    "pfNames",  "rootDevices", "linkTypes", NULL };
	json_auto_t *to =
		auxiliary ? json_pack("{s[s]}", "types", "sf") : json_pack("{s[ss]}", "types", "vf", "pf");
	const struct selector_copy copy = { pool->source, pool->resource, from, to, false };
	bool selects = true;

	for (const char *const *key = auxiliary ? of_auxiliary : of_pci; *key; key++)
		selects &= selector_copy_key(&copy, *key, *key);
	if (take_bool(pool->source, from, "isRdma", false))
		json_object_set_new(to, "isRdma", json_true());
	return selects ? json_incref(to) : NULL;
}

struct unseen_key {
	const char *key, *why, *remedy;
};

/* The key of a selector that goes by something that nicdra cannot see, or NULL. */
static const struct unseen_key *unseen_key_of(struct source *source, const json_t *selector)
{
	static const struct unseen_key keys[] = {
		{ "vdpaType", "vdpaType is not carried over, since nicdra gives out no vDPA devices",
		  "keep the device plugin for this pool" },
		{ "ddpProfiles",
		  "ddpProfiles is not carried over, since nicdra does not read which profile a NIC has "
		  "loaded",
		  "put the pfNames of the NICs with that profile in its place, and import again" },
	};
	const struct unseen_key *found = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const json_t *value = take_whole(source, selector, keys[i].key);

		if (!found && (json_string_length(value) > 0 || json_array_size(value) > 0))
			found = &keys[i];
	}
	return found;
}

/* What a container gets depends on the selector that matched first. Those that agree share a group. */
static void add_selector(const struct resource_pool *pool, json_t *groups, json_t *selector, bool vhost_net)
{
	json_auto_t *defaults = import_plugin_defaults(json_at(selector, "isRdma"), vhost_net);
	json_t *last = json_array_get(groups, json_array_size(groups) - 1);

	if (json_equal(json_at(last, "defaults"), defaults))
		json_array_append(json_at(last, "select"), selector);
	else
		json_array_append_new(groups, json_pack("{s[O] sO* sO}", "select", selector, "nodeSelector",
							pool->nodes, "defaults", defaults));
}

/* additionalInfo has an entry "*" for all devices, and may have one for each PCI address. Returns those that
 * can be carried over, in a new object. */
static json_t *read_additional_info(const struct resource_pool *pool)
{
	json_t *given = take_object(pool->source, pool->from, "additionalInfo"), *entries = json_object(),
	       *entry;
	const char *id;

	json_object_foreach(given, id, entry) {
		json_auto_t *select =
			text_equal(id, "*") ? json_object() : json_pack("{s[s]}", "pciAddresses", id);
		json_auto_t *trial = json_pack("{ss sO s{sO}}", "name", "trial", "select", select, "defaults",
					       "additionalInfo", entry);
		struct error err;

		if (json_is_object(entry) && json_object_size(entry) == 0)
			source_changed(pool->source,
				       "%s: additionalInfo is not carried over for %.80s, where it is empty",
				       pool->resource, id);
		else if (import_check_entry("groups", trial, &err) < 0)
			source_left(pool->source,
				    "%s: additionalInfo is not carried over for %.80s, since %s",
				    pool->resource, id, err.text);
		else
			json_object_set(entries, id, entry);
	}
	take_rest(pool->source, given);
	return entries;
}

/* A new group like this one, for only the device at that address; NULL if it does not select that. */
static json_t *group_for_one(const json_t *group, const char *address, json_t *info)
{
	json_auto_t *one = json_deep_copy(group);
	json_t *select = json_at(one, "select");

	for (size_t i = json_array_size(select); i-- > 0;) {
		json_t *selector = json_array_get(select, i), *addresses = json_at(selector, "pciAddresses");

		if (addresses && !json_array_has_text(addresses, address))
			json_array_remove(select, i);
		else
			json_object_set_new(selector, "pciAddresses", json_pack("[s]", address));
	}
	json_object_update(json_ensure_object(json_at(one, "defaults"), "additionalInfo"), info);
	return json_array_size(select) > 0 ? json_incref(one) : NULL;
}

static void add_group(const struct resource_pool *pool, json_t *group, const json_t *infos)
{
	json_t *all = pool->source->import->groups, *info;
	const json_t *select = json_at(group, "select");
	enum resource_driver driver = driver_of(pool, json_array_get(select, 0));
	const char *id;

	for (size_t i = 1; i < json_array_size(select); i++) {
		if (driver_of(pool, json_array_get(select, i)) != driver)
			driver = RESOURCE_EITHER;
	}
	json_object_set(json_at(group, "defaults"), "additionalInfo", json_object_get(infos, "*"));

	struct import_resource *resource =
		import_add_to_resource(pool->source, pool->resource, json_incref(group), driver);
	if (!resource)
		return;
	resource->aligned |= !take_bool(pool->source, pool->from, "excludeTopology", false);
	json_object_foreach((json_t *)infos, id, info) {
		json_t *one = text_equal(id, "*") ? NULL : group_for_one(group, id, info);

		if (one && import_add_to_resource(pool->source, pool->resource, one, driver))
			import_move_last_group(pool->source->import, json_array_size(all) - 2);
	}
}

static const char *why_no_nics(const struct resource_pool *pool, const char *type, const json_t *selectors)
{
	if (text_equal(type, "accelerator"))
		return "accelerators are not NICs; keep the device plugin for this pool";
	if (!text_equal(type, "netDevice") && !text_equal(type, "auxNetDevice"))
		return "its deviceType is neither netDevice nor auxNetDevice";
	for (size_t i = 0; i < json_array_size(selectors); i++) {
		if (!is_well_typed(pool->source, json_array_get(selectors, i)))
			return "a selector has a value of the wrong type, for which the device plugin skips "
			       "it too";
	}
	return json_array_size(selectors) ? NULL : "it has no selectors";
}

static void add_sriov_pool(const struct resource_pool *pool)
{
	struct source *source = pool->source;
	const char *type = take_text(source, pool->from, "deviceType") ?: "netDevice";
	json_t *given =
		take_list(source, pool->from, "selectors") ?: take_object(source, pool->from, "selectors");
	json_auto_t *selectors = json_as_array(given);
	json_auto_t *groups = json_array();
	json_auto_t *parked = json_array();
	const char *obstacle = why_no_nics(pool, type, selectors);
	const struct unseen_key *unseen = NULL;
	json_t *from;
	size_t i;

	if (obstacle)
		return devices_leave_pool(pool, obstacle);
	json_array_foreach(selectors, i, from) {
		json_auto_t *selector = read_selector(pool, from, text_equal(type, "auxNetDevice"));
		const struct unseen_key *key = unseen_key_of(source, from);
		bool vhost_net = take_bool(source, from, "needVhostNet", false);

		if (selector && key)
			json_array_append(parked, selector);
		else if (selector)
			add_selector(pool, groups, selector, vhost_net);
		unseen = unseen ?: key;
	}
	if (json_array_size(groups) + json_array_size(parked) == 0)
		return devices_leave_pool(pool, "none of its selectors is left");

	json_auto_t *infos = read_additional_info(pool);
	for (i = 0; i < json_array_size(groups); i++)
		add_group(pool, json_array_get(groups, i), infos);
	/* The operator writes the last two into its configs, always as null. */
	take_ignored(source, pool->from, "excludeTopology SelectorObj SelectorObjs");
	if (unseen && json_array_size(parked) > 0)
		import_park(source, pool->resource,
			    json_pack("{sO sO*}", "select", parked, "nodeSelector", pool->nodes), unseen->why,
			    unseen->remedy);
}

void devices_read_pools(const struct device_import *devices, const struct plugin_config *config)
{
	struct source *source = config->source;
	bool shared = config->kind == PLUGIN_SHARED;
	json_t *from;
	size_t i;

	if (shared)
		take_ignored(source, source->value, "periodicUpdateInterval");
	json_array_foreach(take_list(source, source->value, shared ? "configList" : "resourceList"), i,
			   from) {
		const char *name = take_text(source, from, "resourceName");
		AUTO_FREE char *resource =
			name ? xasprintf("%s/%s", take_text(source, from, "resourcePrefix") ?: config->prefix,
					 name)
			     : xasprintf("pool %zu", i + 1);
		const struct resource_pool pool = { source, from, config->nodes, resource };

		if (!name)
			devices_leave_pool(&pool, "it has no resourceName");
		else if (config->runner == RUN_BY_SRIOV_OPERATOR && string_set_has(&devices->settled, name))
			take_rest(source, from);
		else if (shared)
			devices_add_shared_pool(&pool);
		else
			add_sriov_pool(&pool);
	}
}
