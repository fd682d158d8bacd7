/* NicClusterPolicy and NicNodePolicy of NVIDIA's network operator. nicdra replaces only their device plugins.
 */
#include "base/text.h"
#include "plugin/import/devices/devices.h"
#include "plugin/import/devices/selectors.h"

static void read_plugin(struct device_import *devices, struct source *source, const json_t *spec,
			const char *key, struct plugin_config how)
{
	const json_t *plugin = take_object(source, spec, key);

	take_ignored(source, plugin, "image repository version imagePullSecrets containerResources useCdi");
	how.source = take_json(source, plugin, "config");
	how.runner = RUN_BY_NVIDIA_OPERATOR;
	if (!how.source)
		return;
	json_incref(how.nodes);
	devices_add_config(devices, how);
}

/* Takes those of the keys that the policy has, and says what is to become of them. */
static void advise_on(struct source *source, const json_t *spec, const char *const *keys, const char *advice)
{
	AUTO_FREE char *found = NULL;

	for (; *keys; keys++) {
		if (take_whole(source, spec, *keys))
			text_append(&found, ", ", "%s", *keys);
	}
	if (found)
		source_advise(source, "%s: %s", found, advice);
}

static void read_policy(struct device_import *devices, struct source *source)
{
	static const char *const lasting[] = { "ofedDriver",
					       "nvPeerDriver",
					       "nicConfigurationOperator",
					       "spectrumXOperator",
					       "nicFeatureDiscovery",
					       "docaTelemetryService",
					       NULL };
	static const char *const for_multus[] = { "secondaryNetwork", "nvIpam", NULL };
	const json_t *spec = take_object(source, source->value, "spec");
	json_auto_t *nodes = selector_of_pod(take_whole(source, spec, "nodeSelector"),
					     take_whole(source, spec, "nodeAffinity"));

	read_plugin(devices, source, spec, "sriovDevicePlugin",
		    (struct plugin_config){ .kind = PLUGIN_SRIOV, .nodes = nodes });
	read_plugin(devices, source, spec, "rdmaSharedDevicePlugin",
		    (struct plugin_config){ .kind = PLUGIN_SHARED, .nodes = nodes });
	advise_on(source, spec, lasting,
		  "keep the operator for this; nicdra replaces only its device plugins");
	advise_on(source, spec, for_multus, "keep this for as long as any pod uses Multus");
	if (take_whole(source, spec, "ibKubernetes"))
		source_left(source,
			    "ibKubernetes serves only pods that use Multus; for others, list the VFs' "
			    "GUIDs in the subnet manager's partitions, and see pf.guids");
	take_ignored(
		source, spec,
		"global psp labels annotations tolerations deploymentNodeAffinity deploymentTolerations");
}

void devices_read_nvidia_policies(struct device_import *devices)
{
	SOURCE_FOREACH(source, devices->import, NVIDIA_OPERATOR_GROUP, "NicNodePolicy")
		read_policy(devices, source);
	SOURCE_FOREACH(source, devices->import, NVIDIA_OPERATOR_GROUP, "NicClusterPolicy")
		read_policy(devices, source);
}
