/* The SR-IOV network operator's kinds that select no devices: its own config, its pools of nodes, and what it
 * notes about each node. */
#include "base/text.h"
#include "plugin/import/devices/devices.h"

void devices_leave_to_operator(struct source *source, const char *key, const char *work)
{
	(source->import->options->take_over_vfs ? source_left : source_advise)(
		source, "%s: nicdra does not %s; have a node that leaves the operator do that at boot", key,
		work);
}

const json_t *devices_operator_nodes(const struct import *import)
{
	SOURCE_FOREACH(source, import, SRIOV_OPERATOR_GROUP, "SriovOperatorConfig") {
		if (text_equal(source->name, "default")) /* the only one that the operator reads */
			return take_whole(source, json_at(source->value, "spec"), "configDaemonNodeSelector");
	}
	return NULL;
}

static void read_operator_config(struct source *source)
{
	const json_t *spec = take_object(source, source->value, "spec");

	if (take_bool(source, spec, "enableOvsOffload", false))
		devices_leave_to_operator(source, "enableOvsOffload", "set up Open vSwitch");
	take_ignored(
		source, spec,
		"configDaemonNodeSelector configDaemonEnvVars configurationMode disableDrain disablePlugins "
		"enableInjector enableOperatorWebhook featureGates logLevel useCDI");
}

static void read_pool_config(struct source *source)
{
	const json_t *spec = take_object(source, source->value, "spec");
	const char *mode = take_text(source, spec, "rdmaMode");

	/* The kernel's own default is shared. */
	if (mode && !text_equal(mode, "shared"))
		devices_leave_to_operator(source, "rdmaMode",
					  "set the RDMA namespace mode (ib_core's netns_mode=0)");
	if (json_string_length(json_at(take_whole(source, spec, "ovsHardwareOffloadConfig"), "name")))
		devices_leave_to_operator(source, "ovsHardwareOffloadConfig", "set up Open vSwitch");
	take_ignored(source, spec, "nodeSelector maxUnavailable");
}

void devices_read_operator_settings(struct import *import)
{
	SOURCE_FOREACH(source, import, SRIOV_OPERATOR_GROUP, "SriovOperatorConfig")
		read_operator_config(source);
	SOURCE_FOREACH(source, import, SRIOV_OPERATOR_GROUP, "SriovNetworkPoolConfig")
		read_pool_config(source);
	SOURCE_FOREACH(source, import, SRIOV_OPERATOR_GROUP, "SriovNetworkNodeState") {
		json_t *interface, *group;
		size_t i, g;

		/* It follows from the policies, and so shows which of them the input lacks. */
		json_array_foreach(json_at(take_whole(source, source->value, "spec"), "interfaces"), i,
				   interface) {
			json_array_foreach(json_at(interface, "vfGroups"), g, group) {
				AUTO_FREE char *resource = import_operator_resource(
					import, json_text_at(group, "resourceName") ?: "");

				if (!import_find_resource(import, resource))
					source_left(
						source,
						"it has VFs for %.200s, which the import lacks; see to its "
						"SriovNetworkNodePolicy %.253s",
						resource, json_text_at(group, "policyName") ?: "");
			}
		}
	}
}
