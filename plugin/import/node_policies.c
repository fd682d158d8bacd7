/* The SR-IOV network operator's SriovNetworkNodePolicy. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/groups.h"
#include "plugin/import/selectors.h"

#define PRIORITY_LAST 99

/* A policy names the PF's device ID, and a selector sees the VF's. */
static const char *vf_device_id(const char *pf)
{
	static const char *const ids[][2] = {
		{ "154c", "0d58 1572 1581 1583 1584 1589 158a 158b 15ff" },
		{ "37cd", "37d0 37d2" },
		{ "1889", "1591 1592 1593 159b" },
		{ "10ed", "10fb" },
		{ "1520", "1521" },
		{ "10ca", "10c9" },
		{ "1014", "1013" },
		{ "1016", "1015" },
		{ "1018", "1017" },
		{ "101a", "1019" },
		{ "101c", "101b" },
		{ "101e", "101d 101f 1021 1023 a2d6 a2dc" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		if (strlen(pf) == 4 && !strchr(pf, ' ') && strstr(ids[i][1], pf))
			return ids[i][0];
	}
	return NULL;
}

static bool select_id(struct source *source, const char *about, const json_t *nic, const char *key,
		      json_t *to, const char *to_key)
{
	return text_equal(json_string_value(take_whole(source, nic, key)), "") ||
	       import_selector_key(source, about, nic, key, to, to_key);
}

/* Fills in to. Returns 1 if that selects the policy's VFs, 0 if it selects more, and -1 if there are none. */
static int select_vfs(struct source *source, const char *about, const json_t *spec, json_t *to)
{
	const json_t *nic = take_object(source, spec, "nicSelector");
	const char *link_type = take_text(source, spec, "linkType");
	json_auto_t *pf = json_object();
	bool exact = !take_text(source, spec, "vdpaType") && !take_text(source, nic, "netFilter");

	if (!select_id(source, about, nic, "vendor", to, "vendors") ||
	    !import_selector_key(source, about, nic, "pfNames", to, "pfNames") ||
	    !import_selector_key(source, about, nic, "rootDevices", to, "rootDevices") ||
	    !select_id(source, about, nic, "deviceID", pf, "devices") || json_object_size(nic) == 0)
		return -1;

	const char *pf_id = json_string_value(json_array_get(json_at(pf, "devices"), 0));
	if (pf_id && vf_device_id(pf_id)) {
		json_object_set_new(to, "devices", json_pack("[s]", vf_device_id(pf_id)));
	} else if (pf_id) {
		source_left(source, "%s: the device ID of the VFs of a %s is unknown; add it as devices",
			    about, pf_id);
		exact &= json_at(to, "pfNames") || json_at(to, "rootDevices");
	}
	if (link_type)
		json_object_set_new(to, "linkTypes",
				    json_pack("[s]", strcasecmp(link_type, "ib") ? "ether" : "infiniband"));
	if (json_is_true(take_whole(source, spec, "isRdma")))
		json_object_set_new(to, "isRdma", json_true());
	return exact;
}

/* Whether the daemon can tell the selector's PFs before they have VFs. A VF's device ID fits several cards.
 */
static bool names_pfs(const json_t *selector)
{
	return json_at(selector, "pfNames") || json_at(selector, "rootDevices") ||
	       (json_at(selector, "vendors") && !json_at(selector, "devices"));
}

static void take_over(struct source *source, json_t *group, const json_t *spec, bool vfio)
{
	json_t *pf = json_ensure_object(group, "pf");

	json_object_set(pf, "numVfs", take_whole(source, spec, "numVfs"));
	if (json_integer_value(take_whole(source, spec, "mtu")) > 0)
		json_object_set(pf, "mtu", take_whole(source, spec, "mtu"));
	if (vfio)
		json_set_text(json_at(group, "defaults"), "attach", "vfio");
}

static void add_policy(struct source *source, const json_t *spec)
{
	AUTO_FREE char *resource = import_resource_name(source, spec, "openshift.io");
	bool vfio = text_equal(take_text(source, spec, "deviceType"), "vfio-pci");
	bool ours = source->import->options->take_over_vfs &&
		    !json_is_true(take_whole(source, spec, "externallyManaged"));
	json_auto_t *to = json_pack("{s[s]}", "types", "vf");
	int exact = json_integer_value(take_whole(source, spec, "numVfs")) > 0
			    ? select_vfs(source, resource, spec, to)
			    : -1;

	if (exact < 0) {
		source_left(source, "%s: not imported, since it makes no VFs", resource);
		return;
	}
	if (vfio && !ours)
		json_object_set_new(to, "drivers", json_pack("[s]", "vfio-pci"));
	if (ours && text_equal(take_text(source, spec, "eSwitchMode"), "switchdev"))
		source_left(source, "%s: nicdra does not put a PF in switchdev mode", resource);

	json_auto_t *select = json_pack("[O]", to);
	json_t *group =
		exact ? json_pack("{sO so}", "select", select, "defaults",
				  import_plugin_defaults(json_true_at(to, "isRdma"),
							 take_bool(source, spec, "needVhostNet", false)))
		      : json_pack("{sO}", "select", select);
	if (json_object_size(take_whole(source, spec, "nodeSelector")) > 0)
		json_object_set(group, "nodeSelector", take_whole(source, spec, "nodeSelector"));
	if (ours && exact)
		take_over(source, group, spec, vfio);
	struct import_resource *added = exact ? import_add_to_resource(source, resource, group,
								       vfio ? RESOURCE_VFIO : RESOURCE_KERNEL)
					      : NULL;
	if (added && !vfio)
		added->mtu = (int)take_int(source, spec, "mtu", 0);
	if (!exact)
		import_park(source, resource, group, "its VFs cannot be told", "narrow its selector by hand");
	if (ours && !(exact && names_pfs(to)))
		source_left(source, "%s: its group creates no VFs until you give it %s", resource,

			    exact ? "pfNames or rootDevices in its selector, to name the PFs"
				  : "pf.numVfs, and a selector with pfNames or rootDevices");
}

/* The lowest number wins there, and the first group here. */
void import_node_policies(struct import *import)
{
	for (json_int_t priority = 0; priority <= PRIORITY_LAST; priority++) {
		SOURCE_FOREACH(source, import, "sriovnetwork.openshift.io", "SriovNetworkNodePolicy") {
			const json_t *spec = take_object(source, source->value, "spec");
			json_int_t own = take_int(source, spec, "priority", 0);

			/* The operator's "default" policy has no resource, and selects nothing. */
			if ((own >= 0 && own <= PRIORITY_LAST ? own : PRIORITY_LAST) == priority &&
			    take_text(source, spec, "resourceName"))
				add_policy(source, spec);
		}
	}
}
