/* What a pod's programs learnt from Multus, the injector and the kubelet, which know nothing of claims. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/pod_plan.h"

/* Variables and volumes, also projected ones, name a field of the pod in the same way. */
static void check_downward_api(struct source *source, json_t *value)
{
	const char *path = json_text_at(value, "fieldRef.fieldPath") ?: "", *key;
	json_t *inner;
	size_t i;

	if (strstr(path, "k8s.v1.cni.cncf.io/network"))
		source_left(source,
			    "%.100s will not have the claims' links; read /run/nicdra/*/*/device.json", path);
	else if (text_equal(path, "metadata.annotations"))
		source_advise(source,
			      "a volume has the pod's annotations, where network-status will not have "
			      "the claims' links; they are in /run/nicdra/*/*/device.json");
	json_object_foreach(value, key, inner)
		check_downward_api(source, inner);
	json_array_foreach(value, i, inner)
		check_downward_api(source, inner);
}

/* The kubelet put a device plugin's variables into a command line. A claim's are added later, by the runtime.
 */
static void check_words(struct source *source, const struct pod_container *container, const char *key)
{
	const json_t *word;
	size_t i;

	json_array_foreach(json_at(container->spec, key), i, word) {
		const char *use = strstr(json_string_value(word) ?: "", "$(PCIDEVICE_");
		AUTO_FREE char *name = use ? xstrndup(use + 2, strcspn(use + 2, ")")) : NULL;

		if (name)
			source_left(
				source,
				"container %.63s: %s: the kubelet does not fill in $(%.200s) for a claim; "
				"have a shell read $%.200s",
				container->name, key, name, name);
	}
}

static bool lists_devices(const struct pod_plan *plan, const struct pod_container *container)
{
	FOREACH_REQUEST(request, plan, container->has)
	{
		if (request->list)
			return true;
	}
	return false;
}

void plan_check_programs(const struct pod_plan *plan)
{
	struct source *source = plan->workload->source;
	bool had_status = false;

	FOREACH_REQUEST(request, plan, UINT64_MAX)
	{
		had_status |= request->attachment != NULL;
		if (request->attachment && request->attachment->network->vfio)
			import_advise(
				plan->import,
				"the network resources injector gives a rewritten pod no /etc/podnetinfo; a "
				"DPDK program finds its devices in PCIDEVICE_* and "
				"/run/nicdra/*/*/device.json");
	}
	if (had_status)
		check_downward_api(source, json_at(plan->workload->template, "spec"));
	for (size_t i = 0; i < plan->count; i++) {
		if (!lists_devices(plan, &plan->containers[i]))
			continue;
		check_words(source, &plan->containers[i], "command");
		check_words(source, &plan->containers[i], "args");
	}
}
