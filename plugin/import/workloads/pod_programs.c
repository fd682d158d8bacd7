/* What a pod's programs learnt from Multus, the injector and the kubelet, which know nothing of claims. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/workloads/pod_plan.h"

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

static bool has_reference(const json_t *words, const char *variable)
{
	AUTO_FREE char *plain = xasprintf("$(%s)", variable), *info = xasprintf("$(%s_INFO)", variable);

	for (size_t i = 0; i < json_array_size(words); i++) {
		const char *word = json_string_value(json_array_get(words, i)) ?: "";

		if (strstr(word, plain) || strstr(word, info))
			return true;
	}
	return false;
}

/* The kubelet put a device plugin's variables into a command line. The runtime adds a claim's later. */
static void check_command_line(struct source *source, const struct pod_container *container,
			       const char *resource)
{
	AUTO_FREE char *variable = text_as_variable(xasprintf("PCIDEVICE_%s", resource), "./");

	if (has_reference(json_at(container->spec, "command"), variable) ||
	    has_reference(json_at(container->spec, "args"), variable))
		source_left(source,
			    "container %.63s: the kubelet does not fill in $(%s) for a claim; have a shell "
			    "read the variable",
			    container->name, variable);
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
		for (size_t i = 0; request->list && i < plan->count; i++)
			if (plan->containers[i].has & bit_of(plan, request))
				check_command_line(source, &plan->containers[i], request->list);
	}
	if (had_status)
		check_downward_api(source, json_at(plan->workload->template, "spec"));
}
