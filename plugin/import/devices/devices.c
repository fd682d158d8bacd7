#include "plugin/import/devices/devices.h"

#include <stdlib.h>

static void advise_on_topology(struct import *import)
{
	STRING_SET_FOREACH(member, &import->resources) {
		if (((const struct import_resource *)member->value)->aligned) {
			import_advise(
				import,
				"the kubelet's Topology Manager does not see claims, so it no longer puts "
				"a pod's CPUs on its NIC's NUMA node; if you rely on that, set numa: warn "
				"or numa: require in the groups' defaults");
			return;
		}
	}
}

/* A device joins the first group that selects it, so this order matters. */
void import_devices(struct import *import)
{
	struct device_import devices = { .import = import };

	devices_find_configs(&devices);
	devices_choose_prefixes(&devices);
	devices_read_node_policies(&devices);
	devices_read_resource_policies(import);
	for (enum plugin_kind kind = PLUGIN_SRIOV; kind <= PLUGIN_SHARED; kind++) {
		for (size_t i = 0; i < devices.config_count; i++) {
			if (devices.configs[i].kind == kind)
				devices_read_pools(&devices, &devices.configs[i]);
		}
	}
	devices_read_operator_settings(import);
	advise_on_topology(import);

	for (size_t i = 0; i < devices.config_count; i++)
		json_decref(devices.configs[i].nodes);
	free(devices.configs);
	string_set_clear(&devices.listed);
	string_set_clear(&devices.settled);
}
