/* Gathers a pod's requests into claims, and has each container name those that it needs. */
#include "base/text.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/workloads/pod_plan.h"

#define CLAIM_DEVICES_MAX 32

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
	return container_keeps(container, request->list);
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
			network ? import_find_resource(plan->import, network->resource) : NULL;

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
	bool is_init = first != plan->main; /* it may wait for the link, and hold back all the others */
	bool has_all_nodes = json_true_at(first->spec, "securityContext.privileged");
	request_set missing = ~first->names;
	AUTO_FREE char *early = NULL, *late = NULL;

	FOREACH_REQUEST(request, plan, missing)
	{
		if (!has_link(request))
			continue;

		bool harmless = (has_all_nodes || !gives_nodes(plan, request->claim)) &&
				claim_fits(plan, first, request->claim);
		bool can = is_init && harmless;
		first->names |= can ? request->claim : 0;
		text_append(can ? &early : &late, ", ", "%s", request->attachment->interface);
	}
	if (early)
		source_changed(source, "container %.63s starts first, so it names the claims that bring %s",
			       first->name, early);
	if (late)
		(is_init ? source_left : source_advise)(
			source,
			"container %.63s starts without %s; if it needs such a link, let it name the claim, "
			"and it gets the device too",
			first->name, late);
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

static bool plan_claims(struct pod_plan *plan)
{
	request_set named = 0;

	attachments_choose(plan->workload);
	attachments_settle(plan->workload);
	attachments_fold_layers(plan->workload);
	plan_place_devices(plan);
	if (plan->failed || plan->workload->request_count == 0)
		return false;
	join_claims(plan);
	if (!check_competition(plan) || !check_sizes(plan))
		return false;
	for (size_t i = 0; i < plan->count; i++) {
		name_claims(plan, &plan->containers[i], named);
		named |= plan->containers[i].names;
	}
	bring_links_early(plan);
	return true;
}

bool pod_rewrite(struct workload *workload)
{
	AUTO(plan_clear) struct pod_plan plan = plan_new(workload);

	if (!plan.main) {
		source_refuse(workload->source, "it has no container");
		return false;
	}
	if (!json_true_at(workload->template, "spec.hostNetwork") && !networks_annotation_read(workload))
		return false;
	if (!plan_claims(&plan))
		return false;
	plan_check_programs(&plan);
	networks_annotation_write(workload);
	plan_write_resources(&plan);
	write_claims(&plan);
	return true;
}
