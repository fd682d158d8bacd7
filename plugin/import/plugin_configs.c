/* The configs of the SR-IOV network device plugin and of the shared RDMA device plugin. */
#include <sys/param.h>

#include "base/text.h"
#include "plugin/import/sources.h"

#define SHARE_CLAIMS_MAX 1024

struct resource_pool {
	const char *resource;
	bool auxiliary;
	json_t *select, *parked;
	bool vhost_net;
};

static void add_sriov_selector(struct import *import, struct resource_pool *pool, const json_t *from)
{
	static const char *const keys[] = { "vendors",      "devices",     "drivers",
					    "pciAddresses", "acpiIndexes", "pfNames",
					    "rootDevices",  "linkTypes",   "pKeys" };
	json_auto_t *to = pool->auxiliary ? json_pack("{s[s]}", "types", "sf")
					  : json_pack("{s[ss]}", "types", "vf", "pf");
	bool selects = !pool->auxiliary ||
		       import_selector_key(import, pool->resource, from, "auxTypes", to, "auxTypes");

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		bool pci_only = text_equal(keys[i], "pciAddresses") || text_equal(keys[i], "acpiIndexes") ||
				text_equal(keys[i], "pKeys");

		if (!pool->auxiliary || !pci_only)
			selects &= import_selector_key(import, pool->resource, from, keys[i], to, keys[i]);
	}
	if (json_is_true(import_member(from, "isRdma"))) {
		json_object_set_new(to, "isRdma", json_true());
		import_note(import, pool->resource, "pods get umad and issm only with defaults.rdma");
	}
	import_note_others(
		import, pool->resource, from,
		" vendors devices drivers pciAddresses acpiIndexes pfNames rootDevices linkTypes pKeys "
		"auxTypes isRdma needVhostNet ");
	pool->vhost_net |= json_is_true(import_member(from, "needVhostNet"));

	bool narrower =
		import_text(from, "vdpaType") || json_array_size(import_member(from, "ddpProfiles")) > 0;
	if (selects)
		json_array_append(narrower ? pool->parked : pool->select, to);
}

static void add_sriov_pool(struct import *import, const json_t *from)
{
	AUTO_FREE char *resource = import_resource_name(import, from, "intel.com");
	const char *type = import_text(from, "deviceType") ?: "netDevice";
	json_t *given = import_member(from, "selectors");
	json_auto_t *selectors = json_is_array(given) ? json_incref(given) : json_pack("[O*]", given);
	json_auto_t *select = json_array();
	json_auto_t *parked = json_array();
	struct resource_pool pool = { resource, text_equal(type, "auxNetDevice"), select, parked, false };

	if (!pool.auxiliary && !text_equal(type, "netDevice")) {
		import_note(import, resource, "not imported, since devices of type %.40s are not NICs", type);
		return;
	}
	import_note_others(import, resource, from,
			   " resourceName resourcePrefix deviceType selectors excludeTopology ");
	for (size_t i = 0; i < json_array_size(selectors); i++)
		add_sriov_selector(import, &pool, json_array_get(selectors, i));

	if (json_array_size(select) > 0)
		import_add_multus_group(import, resource, json_incref(select), pool.vhost_net);
	else
		import_note(import, resource, "not imported, since none of its selectors is left");
	if (json_array_size(parked) > 0)
		import_park(import, resource, json_incref(parked));
}

void import_sriov_plugin(struct import *import, const json_t *config)
{
	const json_t *pools = import_member(config, "resourceList");

	for (size_t i = 0; i < json_array_size(pools); i++)
		add_sriov_pool(import, json_array_get(pools, i));
}

static void add_shared_pool(struct import *import, const json_t *from)
{
	static const char *const keys[][2] = { { "vendors", "vendors" },
					       { "deviceIDs", "devices" },
					       { "drivers", "drivers" },
					       { "ifNames", "ifNames" },
					       { "linkTypes", "linkTypes" } };
	AUTO_FREE char *resource = import_resource_name(import, from, "rdma");
	const json_t *selectors = import_member(from, "selectors");
	json_int_t tokens = json_integer_value(import_member(from, "rdmaHcaMax"));
	json_auto_t *to = json_object();
	bool selects = import_selector_key(import, resource, from, "devices", to, "ifNames");

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		selects &= import_selector_key(import, resource, selectors, keys[i][0], to, keys[i][1]);
	import_note_others(import, resource, from,
			   " resourceName resourcePrefix rdmaHcaMax devices selectors ");
	import_note_others(import, resource, selectors, " vendors deviceIDs drivers ifNames linkTypes ");
	if (!selects || json_object_size(to) == 0 || tokens <= 0) {
		import_note(import, resource, "not imported, since it offers nothing");
		return;
	}

	json_object_update_new(to, json_pack("{s[ss] sb}", "types", "pf", "vf", "isRdma", true));
	json_object_set_new(import_add_group(import, resource, json_pack("[O]", to)), "share",
			    json_pack("{sI ss}", "claims", MIN(tokens, SHARE_CLAIMS_MAX), "mode", "none"));
	if (tokens > SHARE_CLAIMS_MAX)
		import_note(import, resource, "rdmaHcaMax is lowered to %d claims for each NIC",
			    SHARE_CLAIMS_MAX);
	import_note(import, resource,
		    "a request now gets one NIC, without umad, and not all of the pool; a NIC that an "
		    "earlier group selects stays in that");
}

void import_shared_plugin(struct import *import, const json_t *config)
{
	const json_t *pools = import_member(config, "configList");

	for (size_t i = 0; i < json_array_size(pools); i++)
		add_shared_pool(import, json_array_get(pools, i));
}
