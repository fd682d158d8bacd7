/* Gives each container of a pod, by claims, the devices that it had by extended resources.
 *
 * Multus gave a resource's networks the devices of the containers in their order, and the network resources
 * injector asked for missing ones in the first container. The kubelet lent an init container the devices of
 * later containers. */
#include <stdlib.h>
#include <string.h>

#include "base/quantity.h"
#include "base/text.h"
#include "plugin/import/groups.h"
#include "plugin/import/workload.h"

#define CLAIM_DEVICES_MAX 32

struct pod_container {
	json_t *spec;
	const char *name;
	json_t *wants, *keeps; /* counts by resource: yet to be dealt with, and to stay as they are */
	request_set has;       /* the requests that stand for what it had */
	request_set names;     /* those of the claims that it names */
};

struct pod_plan {
	struct workload *workload;
	struct import *import;
	/* Those that last, sidecars first, and then the init containers that run to their end. */
	struct pod_container *containers;
	size_t count, lasting;
	struct pod_container *main, *first; /* containers[0] of the spec, and the one that starts first */
	json_t *pools;                      /* by shared resource: the position of its first request */
	bool failed;
};

#define FOREACH_REQUEST(each, plan, set)                                                                     \
	for (struct workload_request * (each) = (plan)->workload->requests;                                  \
	     (each) < (plan)->workload->requests + (plan)->workload->request_count; (each)++)                \
		if (bit_of((plan), (each)) & (set))

static request_set bit_of(const struct pod_plan *plan, const struct workload_request *request)
{
	return REQUEST_BIT(request - plan->workload->requests);
}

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
						    resource_as_imported(plan->import, name),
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

static void plan_clear(struct pod_plan *plan)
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
	const struct import_resource *resource = name ? import_find_resource(plan->import, name) : NULL;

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
	const char *resource = resource_as_imported(plan->import, network->resource);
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

static void place_attachment(struct pod_plan *plan, const struct attachment *attachment)
{
	const struct network *network = attachment->network;
	const char *resource = network ? resource_as_imported(plan->import, network->resource) : NULL;

	if (network)
		attachment->network->used = true;
	if (!network || attachment->stays) {
		if (resource && !is_shared(plan, resource))
			add_count((take_device(plan, resource) ?: plan->main)->keeps, resource, 1);
		return;
	}
	do_injectors_work(plan, attachment);
	if (network->role != NETWORK_DEVICE)
		return;

	struct workload_request *request = request_for_attachment(plan->workload, attachment);
	struct pod_container *container = request ? take_device(plan, request->list) : NULL;
	give(plan, container ?: plan->main, request);
	if (!request)
		return;

	json_t *interface = json_ensure_object(request->config, "interface");
	json_set_text(network->links ? json_ensure_object(interface, "bond") : interface, "name",
		      attachment->interface);
	if (request->list && !container &&
	    json_array_size(json_at(plan->workload->template, "spec.resourceClaims")) > 0)
		source_advise(
			plan->workload->source,
			"%s has a claim of its own now; remove any other that gave that network its device",
			attachment->interface);
}

/* Whether claims take the place of the extended resource. */
static bool is_ours(const struct pod_plan *plan, const char *resource)
{
	for (size_t i = 0; i < plan->workload->attachment_count; i++) {
		const struct attachment *each = &plan->workload->attachments[i];

		if (!each->stays && each->network->role == NETWORK_DEVICE && !each->network->group &&
		    text_equal(each->network->resource, resource))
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
		plan->failed |= !requests_for_shared_pool(workload, resource);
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

/* A bond's ports must be in one claim, and so must the devices of one PCIDEVICE_* variable. */
static void join_claims(struct pod_plan *plan)
{
	bool mix = claims_can_mix_classes(plan->import);

	FOREACH_REQUEST(one, plan, UINT64_MAX)
	{
		FOREACH_REQUEST(other, plan, bit_of(plan, one) - 1)
		{
			request_set both = bit_of(plan, one) | bit_of(plan, other);
			bool join = one->attachment && other->attachment && one->attachment->bond &&
				    one->attachment->bond == other->attachment->bond;
			bool alike = one->list && text_equal(one->list, other->list) &&
				     (mix || text_equal(one->class, other->class));

			for (size_t i = 0; alike && i < plan->lasting; i++)
				join |= (plan->containers[i].has & both) == both;
			if (join)
				requests_join(plan->workload, both);
		}
	}
}

static bool may_get_same_device(const struct workload_request *one, const struct workload_request *other)
{
	const struct network *a = one->attachment ? one->attachment->network : NULL;
	const struct network *b = other->attachment ? other->attachment->network : NULL;

	if (one->list || other->list)
		return text_equal(one->list, other->list);
	if (a && b)
		return a->host_links == b->host_links && text_equal(a->group, b->group);
	/* A shared pool may have another network's master. */
	return (a || b) && json_at((a ?: b)->config, "interface.child");
}

static bool check_competition(const struct pod_plan *plan)
{
	FOREACH_REQUEST(one, plan, claims_can_compete(plan->import) ? 0 : UINT64_MAX)
	{
		FOREACH_REQUEST(other, plan, ~one->claim)
		{
			if (!may_get_same_device(one, other))
				continue;
			source_left(plan->workload->source,
				    "it stays as it is, since %s and %s need a claim each, and the scheduler "
				    "of Kubernetes 1.30 would give both the same device",
				    one->name, other->name);
			return false;
		}
	}
	return true;
}

/* Whether the container gets the request's variable from elsewhere: it would keep only the last value. */
static bool list_is_taken(const struct pod_plan *plan, const struct pod_container *container,
			  const struct workload_request *request)
{
	if (!request->list)
		return false;
	FOREACH_REQUEST(other, plan, container->names & ~request->claim)
	{
		if (text_equal(other->list, request->list))
			return true;
	}
	return count_of(container->keeps, request->list) > 0;
}

static bool claim_fits(const struct pod_plan *plan, const struct pod_container *container, request_set claim)
{
	FOREACH_REQUEST(request, plan, claim)
	{
		if (list_is_taken(plan, container, request))
			return false;
	}
	return true;
}

/* earlier are the requests that containers before this one name, and whose variables they count on. */
static void name_claims(struct pod_plan *plan, struct pod_container *container, request_set earlier)
{
	struct source *source = plan->workload->source;
	bool is_init = container >= plan->containers + plan->lasting;

	FOREACH_REQUEST(own, plan, container->has & ~container->names)
	{
		if (is_init && (own->claim & earlier) && !claim_fits(plan, container, own->claim)) {
			source_left(source,
				    "container %.63s does not get %s, which another container's claim has",
				    container->name, own->name);
			continue;
		}
		FOREACH_REQUEST(request, plan, own->claim)
		{
			if (!list_is_taken(plan, container, request))
				continue;
			source_left(source,
				    "container %.63s: %s is not in the PCIDEVICE variable of %s, which only "
				    "one claim or resource can set; it has its NICDRA variables",
				    container->name, request->name, request->list);
			request_unlist(request);
		}
		container->names |= own->claim;
	}
	FOREACH_REQUEST(request, plan, container->names & ~container->has)
	{
		source_left(source,
			    "container %.63s gets %s too, which is in one claim with a device of its own",
			    container->name, request->name);
	}
}

static bool has_link(const struct workload_request *request)
{
	return request->attachment && !request->attachment->network->vfio;
}

static bool gives_nodes(const struct pod_plan *plan, request_set claim)
{
	FOREACH_REQUEST(request, plan, claim)
	{
		const struct network *network = has_link(request) ? request->attachment->network : NULL;
		const struct import_resource *resource =
			network && network->resource ? import_find_resource(plan->import, network->resource)
						     : NULL;

		if (network && json_is_false(json_at(network->config, "rdma.verbs")) && network->group)
			continue;
		if (!resource || network->group || resource->rdma || resource->vhost_net)
			return true;
	}
	return false;
}

/* Multus brought the links before any container started. A claim's comes with the first that names it. */
static void bring_links_early(struct pod_plan *plan)
{
	struct pod_container *first = plan->first;
	struct source *source = plan->workload->source;

	FOREACH_REQUEST(request, plan, ~first->names)
	{
		if (!has_link(request))
			continue;

		const char *link = (request->attachment->bond ?: request->attachment)->interface;
		if (first == plan->main) {
			source_advise(source, "%s comes a moment after container %.63s has started", link,
				      first->name);
		} else if (gives_nodes(plan, request->claim) || !claim_fits(plan, first, request->claim)) {
			source_left(source,
				    "container %.63s starts before %s is there; if it needs the link, let it "
				    "name that claim, and it gets the device too",
				    first->name, link);
		} else {
			first->names |= request->claim;
			source_changed(source,
				       "container %.63s names the claim of %s, to find the link there",
				       first->name, link);
		}
	}
}

static bool check_sizes(const struct pod_plan *plan)
{
	FOREACH_REQUEST(first, plan, UINT64_MAX)
	{
		int devices = 0;

		FOREACH_REQUEST(request, plan, first->claim)
		{
			devices += request->count;
		}
		if (devices > CLAIM_DEVICES_MAX) {
			source_refuse(plan->workload->source,
				      "a claim holds %d devices, and it needs %d in one", CLAIM_DEVICES_MAX,
				      devices);
			return false;
		}
	}
	return true;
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
			const char *resource = resource_as_imported(plan->import, name);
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

static void write_claims(const struct pod_plan *plan)
{
	request_set written = 0;

	FOREACH_REQUEST(request, plan, ~written)
	{
		const char *name = workload_add_claim(plan->workload, request->claim);

		written |= request->claim;
		for (size_t i = 0; i < plan->count; i++)
			if (plan->containers[i].names & request->claim)
				json_array_append_new(
					workload_list(workload_mapping(plan->containers[i].spec, "resources"),
						      "claims"),
					json_pack("{ss}", "name", name));
	}
}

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

static void plan_claims(struct pod_plan *plan)
{
	struct workload *workload = plan->workload;
	request_set named = 0;

	attachments_choose(workload);
	attachments_settle(workload);
	attachments_fold_layers(workload);
	for (size_t i = 0; !plan->failed && i < workload->attachment_count; i++)
		place_attachment(plan, &workload->attachments[i]);
	if (workload->request_count > 0)
		check_downward_api(workload->source, json_at(workload->template, "spec"));
	for (size_t i = 0; !plan->failed && i < plan->count; i++)
		place_other_devices(plan, &plan->containers[i]);
	if (plan->failed)
		return;
	join_claims(plan);
	plan->failed = !check_competition(plan);
	if (plan->failed)
		return;
	for (size_t i = 0; i < plan->count; i++) {
		name_claims(plan, &plan->containers[i], named);
		named |= plan->containers[i].names;
	}
	bring_links_early(plan);
}

bool pod_rewrite(struct workload *workload)
{
	AUTO(plan_clear)
	struct pod_plan plan = { workload, workload->source->import, .pools = json_object() };

	add_containers(&plan, "spec.initContainers", true);
	add_containers(&plan, "spec.containers", true);
	plan.lasting = plan.count;
	add_containers(&plan, "spec.initContainers", false);
	plan.main = container_at(&plan, "spec.containers");
	plan.first = container_at(&plan, "spec.initContainers") ?: plan.main;
	if (!plan.main) {
		source_refuse(workload->source, "it has no container");
		return false;
	}
	if (!json_true_at(workload->template, "spec.hostNetwork") && !networks_annotation_read(workload))
		return false;
	plan_claims(&plan);
	if (plan.failed || workload->request_count == 0 || !check_sizes(&plan))
		return false;
	networks_annotation_write(workload);
	for (size_t i = 0; i < plan.count; i++)
		write_resources(&plan, &plan.containers[i]);
	write_claims(&plan);
	return true;
}
