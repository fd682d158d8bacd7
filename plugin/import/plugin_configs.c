/* The configs of the SR-IOV network device plugin and of the shared RDMA device plugin. */
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "plugin/import/groups.h"
#include "plugin/import/selectors.h"

#define SHARE_CLAIMS_MAX 1024

struct resource_pool {
	const char *resource;
	bool auxiliary;
	json_t *select, *parked;
	bool vhost_net;
};

static void add_sriov_selector(struct source *source, struct resource_pool *pool, const json_t *from)
{
	static const char *const keys[] = { "vendors",      "devices",     "drivers",
					    "pciAddresses", "acpiIndexes", "pfNames",
					    "rootDevices",  "linkTypes",   "pKeys" };
	json_auto_t *to = pool->auxiliary ? json_pack("{s[s]}", "types", "sf")
					  : json_pack("{s[ss]}", "types", "vf", "pf");
	bool selects = !pool->auxiliary ||
		       import_selector_key(source, pool->resource, from, "auxTypes", to, "auxTypes");

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		bool pci_only = text_equal(keys[i], "pciAddresses") || text_equal(keys[i], "acpiIndexes") ||
				text_equal(keys[i], "pKeys");

		if (!pool->auxiliary || !pci_only)
			selects &= import_selector_key(source, pool->resource, from, keys[i], to, keys[i]);
	}
	if (json_is_true(take_whole(source, from, "isRdma"))) {
		json_object_set_new(to, "isRdma", json_true());
		source_left(source, "%s: pods get umad and issm only with defaults.rdma", pool->resource);
	}
	pool->vhost_net |= json_is_true(take_whole(source, from, "needVhostNet"));

	bool narrower = take_text(source, from, "vdpaType") ||
			json_array_size(take_list(source, from, "ddpProfiles")) > 0;
	if (narrower)
		source_left(source, "%s: vdpaType or ddpProfiles is not carried over", pool->resource);
	if (selects)
		json_array_append(narrower ? pool->parked : pool->select, to);
}

static void add_sriov_pool(struct source *source, const json_t *from)
{
	AUTO_FREE char *resource = import_resource_name(source, from, "intel.com");
	const char *type = take_text(source, from, "deviceType") ?: "netDevice";
	json_t *given = take_list(source, from, "selectors") ?: take_object(source, from, "selectors");
	json_auto_t *selectors = json_is_array(given) ? json_incref(given) : json_pack("[O*]", given);
	json_auto_t *select = json_array();
	json_auto_t *parked = json_array();
	struct resource_pool pool = { resource, text_equal(type, "auxNetDevice"), select, parked, false };

	if (!pool.auxiliary && !text_equal(type, "netDevice")) {
		source_left(source, "%s: not imported, since devices of type %.40s are not NICs", resource,
			    type);
		return;
	}
	for (size_t i = 0; i < json_array_size(selectors); i++)
		add_sriov_selector(source, &pool, json_array_get(selectors, i));

	if (json_array_size(select) > 0)
		import_add_to_resource(
			source, resource,
			json_pack("{sO so}", "select", select, "defaults",
				  import_plugin_defaults(json_true_at(json_array_get(select, 0), "isRdma"),
							 pool.vhost_net)),
			json_array_has_text(json_at(json_array_get(select, 0), "drivers"), "vfio-pci")
				? RESOURCE_VFIO
				: RESOURCE_EITHER);
	else
		source_left(source, "%s: not imported, since none of its selectors is left", resource);
	if (json_array_size(parked) > 0)
		import_park(source, resource, json_pack("{sO}", "select", parked),
			    "its devices cannot be told", "narrow its selector by hand");
}

static void read_sriov_plugin(struct source *source, const json_t *config)
{
	const json_t *pools = take_list(source, config, "resourceList");

	for (size_t i = 0; i < json_array_size(pools); i++)
		add_sriov_pool(source, json_array_get(pools, i));
}

static void add_shared_pool(struct source *source, const json_t *from)
{
	static const char *const keys[][2] = { { "vendors", "vendors" },
					       { "deviceIDs", "devices" },
					       { "drivers", "drivers" },
					       { "ifNames", "ifNames" },
					       { "linkTypes", "linkTypes" } };
	AUTO_FREE char *resource = import_resource_name(source, from, "rdma");
	const json_t *selectors = take_object(source, from, "selectors");
	json_int_t tokens = json_integer_value(take_whole(source, from, "rdmaHcaMax"));
	json_auto_t *to = json_object();
	bool selects = import_selector_key(source, resource, from, "devices", to, "ifNames");

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		selects &= import_selector_key(source, resource, selectors, keys[i][0], to, keys[i][1]);
	if (!selects || json_object_size(to) == 0 || tokens <= 0) {
		source_left(source, "%s: not imported, since it offers nothing", resource);
		return;
	}

	json_object_update_new(to, json_pack("{s[ss] sb}", "types", "pf", "vf", "isRdma", true));
	import_add_to_resource(source, resource,
			       json_pack("{s[O] s{sI ss}}", "select", to, "share", "claims",
					 MIN(tokens, SHARE_CLAIMS_MAX), "mode", "none"),
			       RESOURCE_KERNEL);
	if (tokens > SHARE_CLAIMS_MAX)
		source_left(source, "%s: rdmaHcaMax is lowered to %d claims for each NIC", resource,
			    SHARE_CLAIMS_MAX);
	source_left(source,
		    "%s: a request now gets one NIC, without umad, and not all of the pool; a NIC that an "
		    "earlier group selects stays in that",
		    resource);
}

static void read_shared_plugin(struct source *source, const json_t *config)
{
	const json_t *pools = take_list(source, config, "configList");

	for (size_t i = 0; i < json_array_size(pools); i++)
		add_shared_pool(source, json_array_get(pools, i));
}

static void read_once(struct source *source, json_t *seen, void (*read)(struct source *, const json_t *))
{
	if (!source)
		return;

	AUTO_FREE char *text = json_dumps(source->value, JSON_SORT_KEYS | JSON_ENCODE_ANY);
	if (json_object_get(seen, text))
		take_rest(source, source->value);
	else
		read(source, source->value);
	json_object_set_new(seen, text, json_true());
}

/* Reads each config that has this key once, whether it is bare or in a ConfigMap. */
static void read_configs(struct import *import, const char *key,
			 void (*read)(struct source *, const json_t *))
{
	json_auto_t *seen = json_object();

	for (size_t i = 0; i < import->source_count; i++) {
		struct source *source = import->sources[i];
		json_t *data = source_is(source, "", "ConfigMap") ? json_at(source->value, "data") : NULL,
		       *value;
		const char *name;

		if (source_is(source, "", "") && source_peek(source, source->value, key))
			read_once(source, seen, read);
		json_object_foreach(data, name, value) {
			if (!strcasestr(json_string_value(value) ?: "", key))
				continue;
			take_whole(source, source->value, "data");
			read_once(take_json(source, data, name), seen, read);
		}
	}
}

void import_plugin_configs(struct import *import)
{
	read_configs(import, "resourceList", read_sriov_plugin);
	read_configs(import, "configList", read_shared_plugin);
}
