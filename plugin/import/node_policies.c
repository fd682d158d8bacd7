/* The SR-IOV network operator's SriovNetworkNodePolicy. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/sources.h"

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

/* Fills in to. Returns 1 if that selects the policy's VFs, 0 if it selects more, and -1 if there are none. */
static int select_vfs(struct import *import, const char *about, const json_t *spec, json_t *to)
{
	json_auto_t *nic = json_copy(import_member(spec, "nicSelector"));
	const char *link_type = import_text(spec, "linkType");
	json_auto_t *pf = json_object();
	bool exact = !import_text(spec, "vdpaType") && !import_text(nic, "netFilter");

	if (!import_text(nic, "vendor") && !json_is_integer(json_at(nic, "vendor")))
		json_object_del(nic, "vendor");
	if (!import_text(nic, "deviceID") && !json_is_integer(json_at(nic, "deviceID")))
		json_object_del(nic, "deviceID");
	if (!import_selector_key(import, about, nic, "vendor", to, "vendors") ||
	    !import_selector_key(import, about, nic, "pfNames", to, "pfNames") ||
	    !import_selector_key(import, about, nic, "rootDevices", to, "rootDevices") ||
	    !import_selector_key(import, about, nic, "deviceID", pf, "devices") || json_object_size(nic) == 0)
		return -1;
	import_note_others(import, about, nic, " vendor deviceID pfNames rootDevices ");

	const char *pf_id = json_string_value(json_array_get(json_at(pf, "devices"), 0));
	if (pf_id && vf_device_id(pf_id)) {
		json_object_set_new(to, "devices", json_pack("[s]", vf_device_id(pf_id)));
	} else if (pf_id) {
		import_note(import, about, "the device ID of the VFs of a %s is unknown; add it as devices",
			    pf_id);
		exact &= json_at(to, "pfNames") || json_at(to, "rootDevices");
	}
	if (link_type)
		json_object_set_new(to, "linkTypes",
				    json_pack("[s]", strcasecmp(link_type, "ib") ? "ether" : "infiniband"));
	if (json_is_true(import_member(spec, "isRdma")))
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

static void take_over(json_t *group, const json_t *spec, bool vfio)
{
	json_t *pf = json_ensure_object(group, "pf");

	json_object_set(pf, "numVfs", import_member(spec, "numVfs"));
	if (json_integer_value(import_member(spec, "mtu")) > 0)
		json_object_set(pf, "mtu", import_member(spec, "mtu"));
	if (vfio)
		json_set_text(json_at(group, "defaults"), "attach", "vfio");
}

static void add_policy(struct import *import, const json_t *spec)
{
	AUTO_FREE char *resource = import_resource_name(import, spec, "openshift.io");
	bool vfio = text_equal(import_text(spec, "deviceType"), "vfio-pci");
	bool ours = import->options->take_over_vfs && !json_is_true(import_member(spec, "externallyManaged"));
	json_auto_t *to = json_pack("{s[s]}", "types", "vf");
	int exact = json_integer_value(import_member(spec, "numVfs")) > 0
			    ? select_vfs(import, resource, spec, to)
			    : -1;

	if (exact < 0) {
		import_note(import, resource, "not imported, since it makes no VFs");
		return;
	}
	if (vfio && !ours)
		json_object_set_new(to, "drivers", json_pack("[s]", "vfio-pci"));
	import_note_others(
		import, resource, spec,
		" resourceName nodeSelector priority numVfs mtu nicSelector deviceType isRdma needVhostNet "
		"linkType excludeTopology externallyManaged eSwitchMode ");
	if (ours && text_equal(import_text(spec, "eSwitchMode"), "switchdev"))
		import_note(import, resource, "nicdra does not put a PF in switchdev mode");

	if (exact)
		import_add_multus_group(import, resource, json_pack("[O]", to),
					json_is_true(import_member(spec, "needVhostNet")));
	else
		import_park(import, resource, json_pack("[O]", to));

	json_t *group = json_array_get(import->groups, json_array_size(import->groups) - 1);
	if (json_object_size(import_member(spec, "nodeSelector")) > 0)
		json_object_set(group, "nodeSelector", import_member(spec, "nodeSelector"));
	if (ours && exact)
		take_over(group, spec, vfio);
	if (ours && !(exact && names_pfs(to)))
		import_note(import, resource, "group %s creates no VFs until you give it %s",
			    json_text_at(group, "name"),
			    exact ? "pfNames or rootDevices in its selector, to name the PFs"
				  : "pf.numVfs, and a selector with pfNames or rootDevices");
}

/* The lowest number wins there, and the first group here. */
void import_node_policies(struct import *import, const json_t *policies)
{
	const json_t *policy;
	size_t i;

	for (json_int_t priority = 0; priority <= PRIORITY_LAST; priority++) {
		json_array_foreach(policies, i, policy) {
			json_int_t own = json_int_at(policy, "spec.priority", 0);

			/* The operator's "default" policy has no resource, and selects nothing. */
			if ((own >= 0 && own <= PRIORITY_LAST ? own : PRIORITY_LAST) == priority &&
			    import_text(json_at(policy, "spec"), "resourceName"))
				add_policy(import, json_at(policy, "spec"));
		}
	}
}
