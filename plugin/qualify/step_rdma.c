/* The RDMA device, as a container gets it. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/qualify/picture.h"
#include "plugin/qualify/step.h"
#include "plugin/qualify/verbs_trial.h"

#define SAMPLE_CLASS 104
#define NO_RDMA "the device has no RDMA device"

/* RoCE needs the link, with an address. InfiniBand does without, as a claim on a whole PF does. */
static const char *plan_verbs(const struct qualify_step *step, const struct step_subject *subject,
			      struct step_plan *plan)
{
	bool needs_link = subject->sysfs->netdev_count && subject->facts->link_type != SYSFS_LINK_INFINIBAND;

	(void)step;
	if (!*subject->facts->rdma_device)
		return subject->sysfs->rdma_count ? "it has no uverbs node; run modprobe ib_uverbs" : NO_RDMA;
	if (needs_link)
		return step_plan_link(subject, subject->has_parts ? "macvlan" : NULL, true, plan);
	*plan = (struct step_plan){ json_pack("{ss}", "attach", "none"), subject->has_parts ? "none" : NULL,
				    true };
	return NULL;
}

static const char *plan_move(const struct qualify_step *step, const struct step_subject *subject,
			     struct step_plan *plan)
{
	if (!subject->sysfs->rdma_count)
		return NO_RDMA;
	if (!subject->rdma_exclusive)
		return "the node's RDMA namespace mode is shared, in which nothing moves";
	return subject->has_parts ? STEP_HAS_PARTS : plan_verbs(step, subject, plan);
}

static enum step_verdict check_move(const struct qualify_step *step, const struct step_scene *scene,
				    struct error *words)
{
	const char *name = scene->description->rdma_device ?: "";
	AUTO_FREE char *root = NULL;
	AUTO_FREE char *inside = NULL;
	AUTO_FREE char *outside = NULL;
	AUTO_FD int mount = netns_sysfs(scene->pod, &root, words);
	int rc = mount < 0 ? mount : sysfs_rdma_node_guid(root, name, &inside, words);

	(void)step;
	rc = rc ?: sysfs_rdma_node_guid(scene->record->host.sysfs_root, name, &outside, words);
	if (rc < 0)
		return STEP_FAILED;
	if (!inside || outside)
		return error_set(words, STEP_FAILED, "%s is %s", name,
				 outside ? "still on the host" : "not in the namespace");
	return error_set(words, STEP_PASSED, "%s is in the namespace, and not on the host", name);
}

static const char *plan_class(const struct qualify_step *step, const struct step_subject *subject,
			      struct step_plan *plan)
{
	const json_t *found = json_array_get(json_at(subject->found, "rdma"), 0);
	json_int_t now = json_int_at(found, "rdmaCmClass", -1);
	const char *why_not = subject->has_parts ? STEP_HAS_PARTS : plan_verbs(step, subject, plan);

	if (why_not)
		return why_not;
	if (!text_equal(subject->sysfs->rdma[0].protocol, "roce"))
		return "it is for RoCE";
	if (now < 0)
		return "/sys/kernel/config/rdma_cm does not show the device; mount configfs, and load "
		       "rdma_cm";
	json_object_set_new(plan->config, "rdma",
			    json_pack("{si}", "trafficClass", SAMPLE_CLASS + (now == SAMPLE_CLASS ? 2 : 0)));
	return NULL;
}

static enum step_verdict check_class(const struct qualify_step *step, const struct step_scene *scene,
				     struct error *words)
{
	const struct nic_description *nic = scene->description;
	int wanted = scene->device->settings.rdma.traffic_class;
	json_auto_t *classes = json_object();
	AUTO_FREE char *root = NULL;
	AUTO_FD int mount = netns_sysfs(scene->pod, &root, words);
	const char *key;
	json_t *value;

	(void)step;
	if (mount < 0 || picture_add_classes(scene->record->host.sysfs_root, root, nic->rdma_device,
					     nic->rdma_port ?: 1, classes, words) < 0)
		return STEP_FAILED;
	json_object_foreach(classes, key, value)
		if (json_integer_value(value) != wanted)
			return error_set(words, STEP_IGNORED, "%d was accepted, but %s is %lld", wanted, key,
					 json_integer_value(value));
	if (json_object_size(classes) == 0)
		return error_set(words, STEP_UNCONFIRMED, "%d was accepted, but nothing reports it", wanted);
	return error_set(words, STEP_PASSED, "%d", wanted);
}

static enum step_verdict inside_pod(const struct step_scene *scene, __typeof__(verbs_try_memory) trial,
				    struct error *words)
{
	const struct device_nodes *nodes = &scene->description->nodes;
	enum step_verdict verdict = STEP_FAILED;
	AUTO_FREE char *root = NULL;
	AUTO_FD int mount = netns_sysfs(scene->pod, &root, words);
	AUTO(netns_leave) int outside = mount < 0 ? mount : netns_enter(scene->pod, words);

	if (outside < 0)
		return STEP_FAILED;
	/* libibverbs would wait five seconds for a node that it may not open, and then hide the device. */
	for (size_t i = 0; i < nodes->count; i++) {
		AUTO_FD int fd = step_open_node(&nodes->items[i], &verdict, words);

		if (fd < 0)
			return verdict;
	}
	setenv("SYSFS_PATH", root, 1);
	return trial(scene->description, words);
}

static enum step_verdict check_memory(const struct qualify_step *step, const struct step_scene *scene,
				      struct error *words)
{
	(void)step;
	return inside_pod(scene, verbs_try_memory, words);
}

static const char *plan_loopback(const struct qualify_step *step, const struct step_subject *subject,
				 struct step_plan *plan)
{
	if (subject->sysfs->rdma_count && text_equal(subject->sysfs->rdma[0].protocol, "iwarp"))
		return "iWARP connects only through rdma_cm";
	return plan_verbs(step, subject, plan);
}

static enum step_verdict check_loopback(const struct qualify_step *step, const struct step_scene *scene,
					struct error *words)
{
	(void)step;
	return inside_pod(scene, verbs_try_loopback, words);
}

const struct qualify_step rdma_steps[] = {
	{ "rdma.move", plan_move, .check = check_move },
	{ "rdma.trafficClass", plan_class, .check = check_class },
	{ "rdma.memory", plan_verbs, .check = check_memory },
	{ "rdma.loopback", plan_loopback, .check = check_loopback },
	{ 0 },
};
