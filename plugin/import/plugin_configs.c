/* The pools of the SR-IOV network device plugin and of the shared RDMA device plugin. */
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/import/devices.h"
#include "plugin/import/selectors.h"

struct resource_pool {
	struct source *source;
	const json_t *from;
	json_t *nodes;
	const char *resource;
};

static void leave_out(const struct resource_pool *pool, const char *reason)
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
	json_auto_t *selectors = json_is_array(given) ? json_incref(given) : json_pack("[O*]", given);
	json_auto_t *groups = json_array();
	json_auto_t *parked = json_array();
	const char *obstacle = why_no_nics(pool, type, selectors);
	const struct unseen_key *unseen = NULL;
	json_t *from;
	size_t i;

	if (obstacle)
		return leave_out(pool, obstacle);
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
		return leave_out(pool, "none of its selectors is left");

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

static bool may_select_pfs(const json_t *selector)
{
	return json_array_has_text(json_at(selector, "types"), "pf") && !json_at(selector, "pfNames") &&
	       !json_at(selector, "rootDevices");
}

/* The selector of a group that may match NICs of a shared pool, or NULL. Links with names are most likely
 * PFs, and a function on vfio has no RDMA device. */
static const json_t *rival_selector(const json_t *group, const json_t *shared)
{
	json_t *selector;
	size_t i;

	json_array_foreach(json_at(group, "select"), i, selector) {
		const json_t *drivers = json_at(selector, "drivers");

		if (json_array_size(drivers) == 1 && json_array_has_text(drivers, "vfio-pci"))
			continue;
		if (selectors_may_meet(selector, shared) &&
		    (may_select_pfs(selector) || !json_at(shared, "ifNames")))
			return selector;
	}
	return NULL;
}

static int precision_of(const json_t *selector)
{
	if (json_at(selector, "ifNames") || json_at(selector, "pciAddresses"))
		return 2;
	return json_at(selector, "devices") != NULL;
}

/* Says what a pool and an earlier group that may select the same NICs lose. Returns true if the pool is to
 * have their PFs. The SR-IOV plugin passed over a PF that has VFs, so a tie with that goes to the pool. */
static bool wins_over(const struct resource_pool *pool, const json_t *selector, const json_t *group,
		      const json_t *rival)
{
	int lead = precision_of(selector) - precision_of(rival);
	bool shared = json_at(group, "share"), wins = may_select_pfs(rival) && lead >= (shared ? 1 : 0);
	/* Whoever names a link for sharing does not mean it to be given away too. */
	bool loss = shared ? lead == 0 : wins && !json_at(selector, "ifNames");

	(loss ? source_left : source_advise)(
		pool->source,
		"%s: a NIC is in one group only, so %s that group %s selects too is now %s alone",
		pool->resource, wins ? "a PF" : "any", json_text_at(group, "name"),
		wins ? "this pool's" : "that group's");
	return wins;
}

/* Several pools could offer one NIC, but it joins only the first group that selects it. Returns the position
 * that the pool's group is to have; with *ret_whole false, only for its PFs. */
static size_t settle_rivals(const struct resource_pool *pool, const json_t *selector, bool *ret_whole)
{
	json_t *groups = pool->source->import->groups, *group;
	size_t i, place = json_array_size(groups);

	json_array_foreach(groups, i, group) {
		const json_t *rival = rival_selector(group, selector),
			     *nodes = json_at(group, "nodeSelector");

		if (!rival || (nodes && pool->nodes && !json_equal(nodes, pool->nodes)) ||
		    text_equal(json_text_at(group, "resourceName"), pool->resource))
			continue;
		if (wins_over(pool, selector, group, rival) && i < place) {
			place = i;
			*ret_whole = precision_of(selector) > precision_of(rival);
		}
	}
	return place;
}

static struct import_resource *add_shared_group(const struct resource_pool *pool, json_t *selector,
						json_int_t tokens)
{
	bool one_nic = json_array_size(json_at(selector, "ifNames")) == 1;

	return import_add_to_resource(pool->source, pool->resource,
				      json_pack("{s[O] sO* s{sI ss} so* s{s{sb sb}}}", "select", selector,
						"nodeSelector", pool->nodes, "share", "claims",
						MIN(tokens, SHARE_CLAIMS_MAX), "mode", "none", "bundled",
						one_nic ? NULL : json_true(), "defaults", "rdma", "umad",
						true, "issm", true),
				      RESOURCE_KERNEL);
}

static void note_links(struct import_resource *resource, const json_t *selector)
{
	json_t *names = json_at(selector, "ifNames");

	if (json_array_size(resource->groups) == 1) {
		resource->links = json_incref(names);
	} else if (!json_equal(resource->links, names)) {
		json_decref(resource->links);
		resource->links = NULL;
	}
}

static void add_shared_pool(const struct resource_pool *pool)
{
	static const char *const keys[][2] = { { "vendors", "vendors" },
					       { "deviceIDs", "devices" },
					       { "drivers", "drivers" },
					       { "ifNames", "ifNames" },
					       { "linkTypes", "linkTypes" } };
	struct source *source = pool->source;
	json_int_t tokens = take_int(source, pool->from, "rdmaHcaMax", 0);
	json_auto_t *to = json_object();
	struct selector_copy copy = { source, pool->resource, take_object(source, pool->from, "selectors"),
				      to, false };
	bool selects = true;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		selects &= selector_copy_key(&copy, keys[i][0], keys[i][1]);
	if (json_object_size(to) > 0 && json_array_size(source_peek(source, pool->from, "devices")) > 0)
		return leave_out(pool, "it has both devices and selectors, which the plugin refuses too");
	copy.from = pool->from;
	selects &= selector_copy_key(&copy, "devices", "ifNames");
	if (tokens <= 0)
		return leave_out(pool, "its rdmaHcaMax is not a number above 0, so it offers nothing");
	if (!selects || json_object_size(to) == 0)
		return leave_out(pool, "it selects nothing");

	json_object_update_new(to, json_pack("{s[ss] sb}", "types", "pf", "vf", "isRdma", true));

	bool whole = true;
	size_t place = settle_rivals(pool, to, &whole);
	struct import_resource *resource = add_shared_group(pool, to, tokens);
	json_auto_t *pfs = json_copy(to);

	if (!resource)
		return;
	note_links(resource, to);
	json_object_set_new(pfs, "types", json_pack("[s]", "pf"));
	if (whole || add_shared_group(pool, pfs, tokens))
		import_move_last_group(source->import, place);
	import_advise(source->import, "the shared RDMA plugin set its NICs' links up, and nicdra does not; "
				      "have the hosts do that, since a shared NIC that is down is unhealthy");
	if (tokens > SHARE_CLAIMS_MAX)
		source_left(source, "%s: rdmaHcaMax is lowered to %d claims for each NIC", pool->resource,
			    SHARE_CLAIMS_MAX);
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
			leave_out(&pool, "it has no resourceName");
		else if (config->runner == RUN_BY_SRIOV_OPERATOR && string_set_has(&devices->settled, name))
			take_rest(source, from);
		else if (shared)
			add_shared_pool(&pool);
		else
			add_sriov_pool(&pool);
	}
}
