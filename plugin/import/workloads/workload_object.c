/* What a cluster adds to an object, and what must go before it can be created again. */
#include <string.h>

#include "base/text.h"
#include "plugin/import/node_terms.h"
#include "plugin/import/workloads/workload.h"

static const struct addition {
	const char *kind; /* NULL for any */
	const char *path, *keys;
} additions[] = {
	{ NULL, "metadata",
	  "uid resourceVersion generation creationTimestamp deletionTimestamp deletionGracePeriodSeconds "
	  "managedFields selfLink" },
	{ NULL, "metadata.annotations",
	  LAST_APPLIED_ANNOTATION
	  " deployment.kubernetes.io/revision deprecated.daemonset.template.generation "
	  "kubevirt.io/latest-observed-api-version "
	  "kubevirt.io/storage-observed-api-version" },
	{ "CronJob", "spec.jobTemplate.metadata", "creationTimestamp" },
	/* What the network plugins wrote about the old sandbox. Some would take it for a request. */
	{ "Pod", "metadata.annotations",
	  "k8s.v1.cni.cncf.io/network-status k8s.v1.cni.cncf.io/networks-status k8s.ovn.org/pod-networks "
	  "cni.projectcalico.org/containerID cni.projectcalico.org/podIP cni.projectcalico.org/podIPs" },
	/* Admission refuses a pod whose values differ from its classes' present ones. */
	{ "Pod", "spec", "ephemeralContainers priority preemptionPolicy overhead" },
	{ "VirtualMachineInstance", "metadata", "finalizers" },
	{ "VirtualMachineInstance", "metadata.labels",
	  "kubevirt.io/nodeName kubevirt.io/migrationTargetNodeName kubevirt.io/migrationJobUID "
	  "kubevirt.io/outdatedLauncherImage" },
};

static void delete_keys(json_t *object, const char *keys)
{
	AUTO_FREE char *copy = xstrdup(keys);

	for (char *rest = copy, *key; (key = strsep(&rest, " "));)
		json_object_del(object, key);
}

json_t *workload_mapping(json_t *object, const char *key)
{
	if (!json_is_object(json_object_get(object, key)))
		json_object_del(object, key);
	return json_ensure_object(object, key);
}

json_t *workload_list(json_t *object, const char *key)
{
	if (!json_is_array(json_object_get(object, key)))
		json_object_del(object, key);
	return json_ensure_array(object, key);
}

void workload_remove(const struct workload *workload, json_t *object, const char *key)
{
	if (workload->patches && json_object_get(object, key))
		json_object_set_new(object, key, json_null());
	else
		json_object_del(object, key);
}

static void delete_if_empty(json_t *object, const char *key)
{
	if (json_object_size(json_object_get(object, key)) == 0)
		json_object_del(object, key);
}

/* The server makes a Job's selector and these labels from its UID and name. */
static void clean_job(json_t *job)
{
	static const char labels[] =
		"controller-uid job-name batch.kubernetes.io/controller-uid batch.kubernetes.io/job-name";

	if (json_true_at(job, "spec.manualSelector"))
		return;
	json_object_del(json_at(job, "spec"), "selector");
	delete_keys(json_at(job, "metadata.labels"), labels);
	delete_keys(json_at(job, "spec.template.metadata.labels"), labels);
}

static bool scheduler_chose_node(const struct source *source)
{
	const char *applied = json_text_in(source->value, "metadata.annotations", LAST_APPLIED_ANNOTATION);

	return text_equal(source->kind, "Pod") && json_at(source->value, "metadata.uid") &&
	       !(applied && strstr(applied, "\"nodeName\":"));
}

/* Only the scheduler allocates claims, and it never sees a pod that has a nodeName. */
static void leave_to_scheduler(struct workload *workload)
{
	json_t *spec = json_at(workload->template, "spec");
	const char *node = json_text_at(spec, "nodeName");

	if (node && *node && !scheduler_chose_node(workload->source)) {
		json_t *affinity = workload_mapping(workload_mapping(spec, "affinity"), "nodeAffinity");
		json_t *terms = workload_list(
			workload_mapping(affinity, "requiredDuringSchedulingIgnoredDuringExecution"),
			"nodeSelectorTerms");
		json_auto_t *names = json_pack("[O]", json_at(spec, "nodeName"));
		json_t *only_there = node_term_of_names("In", names);

		if (json_array_size(terms) == 0)
			json_array_append_new(terms, only_there);
		else
			node_terms_narrow(terms, only_there);
		source_changed(workload->source,
			       "nodeName has become a node affinity, since only the scheduler allocates "
			       "claims; the pod must now tolerate that node's taints");
	}
	workload_remove(workload, spec, "nodeName");
}

void workload_clean_template(struct workload *workload)
{
	leave_to_scheduler(workload);
	json_object_del(json_at(workload->template, "metadata"), "creationTimestamp");
	delete_if_empty(json_at(workload->template, "metadata"), "annotations");
}

void workload_clean(const char *kind, json_t *object)
{
	json_object_del(object, "status");
	for (const struct addition *each = additions; each < additions + ARRAY_SIZE(additions); each++)
		if (!each->kind || text_equal(each->kind, kind))
			delete_keys(json_at(object, each->path), each->keys);
	if (text_equal(kind, "Job"))
		clean_job(object);
	delete_if_empty(json_at(object, "metadata"), "annotations");
}
