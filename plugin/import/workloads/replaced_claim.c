/* A pod that had its networks' devices from a claim on dra-driver-sriov, and not by an extended resource. */
#include "base/text.h"
#include "plugin/import/workloads/pod_plan.h"

/* How many VFs a claim's template asks of that driver: 0 if none, and -1 if it asks for other things too. */
static int count_vfs(const json_t *template)
{
	const json_t *request;
	json_int_t vfs = 0;
	bool others = false;
	size_t i;

	json_array_foreach(json_at(template, "spec.spec.devices.requests"), i, request) {
		const json_t *body = json_at(request, "exactly") ?: request;
		json_int_t count = json_int_at(body, "count", 1);
		bool is_vf = text_equal(json_text_at(body, "deviceClassName"), SRIOV_DRA_GROUP);

		others |= !is_vf || count < 1 || count > WORKLOAD_REQUESTS_MAX;
		vfs += !is_vf ? 0 : others ? 1 : count;
	}
	return vfs > 0 && others ? -1 : (int)vfs;
}

/* Returns whether the container named it. */
static bool forget_claim(const struct pod_container *container, const char *name)
{
	json_t *claims = json_at(container->spec, "resources.claims");
	size_t before = json_array_size(claims);

	for (size_t i = before; i-- > 0;)
		if (text_equal(json_text_at(json_array_get(claims, i), "name"), name))
			json_array_remove(claims, i);
	return json_array_size(claims) < before;
}

static void replace(struct pod_plan *plan, json_t *claim, request_set requests)
{
	const char *name = json_text_at(claim, "name");
	bool named = false;

	requests_join(plan->workload, requests);
	plan->workload->replaced = claim;
	plan->workload->replacement = requests;
	plan->main->has &= ~requests;
	for (size_t i = 0; i < plan->count; i++) {
		if (forget_claim(&plan->containers[i], name)) {
			plan->containers[i].has |= requests;
			named = true;
		}
	}
	plan->main->has |= named ? 0 : requests;
	source_changed(plan->workload->source, "its claim %.63s now has its networks' devices from nicdra",
		       name);
}

static bool all_networks_move(const struct workload *workload)
{
	for (size_t i = 0; i < workload->attachment_count; i++)
		if (workload->attachments[i].stays)
			return false;
	return true;
}

void plan_replace_claim(struct pod_plan *plan, request_set requests)
{
	struct workload *workload = plan->workload;
	bool can = all_networks_move(workload) && claims_can_mix_classes(plan->import);
	json_t *claim;
	size_t i;

	json_array_foreach(json_at(workload->template, "spec.resourceClaims"), i, claim) {
		const char *name = json_text_at(claim, "name");
		const struct source *template =
			workload_find(workload, "ResourceClaimTemplate",
				      json_text_at(claim, "resourceClaimTemplateName") ?: "");
		int vfs = template ? count_vfs(template->value) : 0;

		if (!name)
			continue;
		if (can && !workload->replaced && vfs == __builtin_popcountll(requests))
			replace(plan, claim, requests);
		else if (vfs != 0)
			source_left(
				workload->source,
				"its claim %.63s still asks dra-driver-sriov for VFs; remove those that its "
				"networks had, which have claims of their own now",
				name);
		else if (!template)
			source_advise(workload->source,
				      "if its claim %.63s gave a network its device, remove that claim",
				      name);
	}
}
