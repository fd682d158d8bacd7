/* Finds which devices each container of a pod had by extended resources, and makes a request for each.
 *
 * Multus gave a resource's networks the devices of the containers in their order, and the network resources
 * injector asked for missing ones in the first container. The kubelet lent an init container the devices of
 * later containers. */
#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"
#include "base/text.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/workloads/pod_plan.h"

static const char *const resource_lists[] = { "resources.requests", "resources.limits" };

/* 0 for what is no count. */
static int count_in(const json_t *value)
{
	long double count = json_number_value(value);

	if (json_is_string(value) && !quantity_parse(json_string_value(value), &count))
		return 0;
	return count >= 1 && count <= INT16_MAX ? (int)count : 0;
}

static int count_of(const json_t *counts, const char *resource)
{
	return (int)json_integer_value(json_object_get(counts, resource));
}

static void add_count(json_t *counts, const char *resource, int more)
{
	json_object_set_new(counts, resource, json_integer(count_of(counts, resource) + more));
}

static bool asks_for_import(const struct import *import, const json_t *containers)
{
	const json_t *container, *value;
	const char *name;
	size_t i;

	json_array_foreach(containers, i, container)
		for (size_t j = 0; j < ARRAY_SIZE(resource_lists); j++)
			json_object_foreach(json_at(container, resource_lists[j]), name, value)
				if (import_find_resource(import, name) && count_in(value))
					return true;
	return false;
}

/* Multus is not called for a pod in the host's network. */
static bool has_networks(const json_t *template)
{
	const char *text = json_text_in(template, "metadata.annotations", NETWORKS_ANNOTATION);

	return text && text[strspn(text, "[] \t\r\n")] && !json_true_at(template, "spec.hostNetwork");
}

bool pod_uses_networks(const struct import *import, const json_t *template)
{
	return has_networks(template) || asks_for_import(import, json_at(template, "spec.containers")) ||
	       asks_for_import(import, json_at(template, "spec.initContainers"));
}

static void add_containers(struct pod_plan *plan, const char *path, bool lasting)
{
	json_t *spec, *value;
	const char *name;
	size_t i;

	json_array_foreach(json_at(plan->workload->template, path), i, spec) {
		bool lasts = text_equal(path, "spec.containers") ||
			     text_equal(json_text_at(spec, "restartPolicy"), "Always");

		if (lasts != lasting || !json_is_object(spec))
			continue;

		struct pod_container *container = APPEND(plan->containers, plan->count);
		*container = (struct pod_container){ spec, json_text_at(spec, "name") ?: "",
						     .wants = json_object(), .keeps = json_object() };
		for (size_t j = 0; j < ARRAY_SIZE(resource_lists); j++)
			json_object_foreach(json_at(spec, resource_lists[j]), name, value)
				json_object_set_new(container->wants,
						    import_resource_name(plan->import, name),
						    json_integer(count_in(value)));
	}
}

static struct pod_container *container_at(const struct pod_plan *plan, const char *path)
{
	const json_t *spec = json_array_get(json_at(plan->workload->template, path), 0);

	for (size_t i = 0; i < plan->count; i++)
		if (plan->containers[i].spec == spec)
			return &plan->containers[i];
	return NULL;
}

struct pod_plan plan_new(struct workload *workload)
{
	struct pod_plan plan = { workload, workload->source->import, .pools = json_object() };

	add_containers(&plan, "spec.initContainers", true);
	add_containers(&plan, "spec.containers", true);
	plan.lasting = plan.count;
	add_containers(&plan, "spec.initContainers", false);
	plan.main = container_at(&plan, "spec.containers");
	plan.first = container_at(&plan, "spec.initContainers") ?: plan.main;
	return plan;
}

void plan_clear(struct pod_plan *plan)
{
	for (size_t i = 0; i < plan->count; i++) {
		json_decref(plan->containers[i].wants);
		json_decref(plan->containers[i].keeps);
	}
	free(plan->containers);
	json_decref(plan->pools);
}

static bool is_shared(const struct pod_plan *plan, const char *name)
{
	const struct import_resource *resource = import_find_resource(plan->import, name);

	return resource && resource->shared;
}

/* The container whose device a network got, or NULL if none asks for one. */
static struct pod_container *take_device(struct pod_plan *plan, const char *resource)
{
	for (size_t i = 0; resource && i < plan->lasting; i++) {
		if (count_of(plan->containers[i].wants, resource) > 0) {
			add_count(plan->containers[i].wants, resource, -1);
			return &plan->containers[i];
		}
	}
	return NULL;
}

static void give(struct pod_plan *plan, struct pod_container *container,
		 const struct workload_request *request)
{
	if (request)
		container->has |= request->claim;
	plan->failed |= !request;
}

/* What the injector did for a network, and will no longer do once the annotation does not name it. */
static void do_injectors_work(struct pod_plan *plan, const struct attachment *attachment)
{
	const struct network *network = attachment->network;
	const char *resource = network->resource;
	AUTO_FREE char *selector = xstrdup(network->node_selector);
	bool asked = false;

	if (selector) {
		char *value = selector, *label = strsep(&value, "=");

		json_set_text(workload_mapping(json_at(plan->workload->template, "spec"), "nodeSelector"),
			      text_trim(label), value ? text_trim(value) : "");
	}
	if (!resource || !network->group)
		return;
	for (size_t i = 0; i < plan->lasting; i++)
		asked |= count_of(plan->containers[i].wants, resource) > 0;
	if (!asked && import_find_resource(plan->import, resource))
		add_count(plan->main->wants, resource, 1);
	else if (!asked)
		source_left(plan->workload->source,
			    "%s: the input does not have %.253s, which came with that network; import it too",
			    attachment->interface, resource);
}

/* If the prefix of the network's resource was guessed wrongly, the pod would go on asking for the right one.
 */
static void check_prefix(const struct pod_plan *plan, const struct workload_request *request)
{
	const char *name, *stem = strrchr(request->list, '/');
	json_t *count;

	for (size_t i = 0; stem && i < plan->lasting; i++)
		json_object_foreach(plan->containers[i].wants, name, count)
			if (text_ends_with(name, stem) && !text_equal(name, request->list) &&
			    !import_find_resource(plan->import, name))
				source_left(
					plan->workload->source,
					"it still asks for %.253s, and %s has its device from %s; if these "
					"are one resource, import again with the right prefix",
					name, request->attachment->interface, request->list);
}

/* Returns its request if that is for a resource that no container asked for. */
static request_set place_attachment(struct pod_plan *plan, const struct attachment *attachment)
{
	const struct network *network = attachment->network;
	const char *resource = network ? network->resource : NULL;

	if (network)
		attachment->network->used = true;
	if (!network || attachment->stays) {
		if (resource && !is_shared(plan, resource))
			add_count((take_device(plan, resource) ?: plan->main)->keeps, resource, 1);
		return 0;
	}
	do_injectors_work(plan, attachment);
	if (network->role != NETWORK_DEVICE)
		return 0;

	struct workload_request *request = request_for_attachment(plan->workload, attachment);
	struct pod_container *container = request ? take_device(plan, request->list) : NULL;
	give(plan, container ?: plan->main, request);
	if (!request)
		return 0;

	json_t *interface = json_ensure_object(request->config, "interface");
	json_set_text(network->links ? json_ensure_object(interface, "bond") : interface, "name",
		      attachment->interface);
	if (!request->list || container)
		return 0;
	check_prefix(plan, request);
	return request->claim;
}

/* Whether claims take the place of the extended resource. */
static bool is_ours(const struct pod_plan *plan, const char *resource)
{
	for (size_t i = 0; i < plan->workload->attachment_count; i++) {
		const struct attachment *each = &plan->workload->attachments[i];

		if (!each->stays && each->network->role == NETWORK_DEVICE &&
		    text_equal(network_resource(each->network), resource))
			return true;
	}
	return import_find_resource(plan->import, resource) != NULL;
}

static bool has_unknown_network(const struct workload *workload)
{
	for (size_t i = 0; i < workload->attachment_count; i++)
		if (!workload->attachments[i].network)
			return true;
	return false;
}

/* All containers can share one claim on a shared pool. */
static void give_shared_pool(struct pod_plan *plan, struct pod_container *container, const char *resource)
{
	struct workload *workload = plan->workload;

	if (!json_object_get(plan->pools, resource)) {
		add_count(plan->pools, resource, (int)workload->request_count);
		plan->failed |= !request_for_shared_pool(workload, resource);
	}
	if (!plan->failed)
		give(plan, container, &workload->requests[count_of(plan->pools, resource)]);
}

/* Returns how many of the count are still wanted. */
static int lend(struct pod_plan *plan, struct pod_container *init, const char *resource, int count)
{
	int kept = 0;

	FOREACH_REQUEST(request, plan, UINT64_MAX)
	{
		if (count > 0 && text_equal(request->list, resource)) {
			init->has |= bit_of(plan, request);
			count -= request->count;
		}
	}
	for (size_t i = 0; i < plan->lasting; i++)
		kept += count_of(plan->containers[i].keeps, resource);
	kept = count < kept ? count : kept;
	if (kept > 0)
		add_count(init->keeps, resource, kept);
	return count - kept;
}

static void place_other_devices(struct pod_plan *plan, struct pod_container *container)
{
	bool is_init = container >= plan->containers + plan->lasting;
	const char *resource;
	json_t *value;

	json_object_foreach(container->wants, resource, value) {
		int count = (int)json_integer_value(value);

		if (count == 0 || !is_ours(plan, resource))
			continue;
		if (is_shared(plan, resource)) {
			give_shared_pool(plan, container, resource);
			continue;
		}
		count = is_init ? lend(plan, container, resource, count) : count;
		if (count > 0 && has_unknown_network(plan->workload))
			add_count(container->keeps, resource, count);
		else if (count > 0)
			give(plan, container, request_for_devices(plan->workload, resource, count));
	}
}

void plan_place_devices(struct pod_plan *plan)
{
	request_set unasked = 0;

	for (size_t i = 0; !plan->failed && i < plan->workload->attachment_count; i++)
		unasked |= place_attachment(plan, &plan->workload->attachments[i]);
	if (unasked)
		plan_replace_claim(plan, unasked);
	for (size_t i = 0; !plan->failed && i < plan->count; i++)
		place_other_devices(plan, &plan->containers[i]);
}

bool container_keeps(const struct pod_container *container, const char *resource)
{
	return count_of(container->keeps, resource) > 0;
}

static void write_resources(const struct pod_plan *plan, const struct pod_container *container)
{
	const char *name;
	json_t *value;
	void *next;

	for (size_t i = 0; i < ARRAY_SIZE(resource_lists); i++) {
		json_t *list = json_at(container->spec, resource_lists[i]);
		size_t before = json_object_size(list);

		json_object_foreach_safe(list, next, name, value) {
			const char *resource = import_resource_name(plan->import, name);
			int kept = count_of(container->keeps, resource);

			if (!is_ours(plan, resource) || kept == count_in(value))
				continue;
			if (kept)
				json_object_set_new(list, name, json_sprintf("%d", kept));
			else
				workload_remove(plan->workload, list, name);
		}
		if (before > 0 && json_object_size(list) == 0)
			json_object_del(json_at(container->spec, "resources"),
					strchr(resource_lists[i], '.') + 1);
	}
}

void plan_write_resources(const struct pod_plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		write_resources(plan, &plan->containers[i]);
}
