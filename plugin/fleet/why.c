#include "plugin/fleet/why.h"

#include "base/json.h"
#include "base/spelling.h"
#include "base/text.h"

static bool is_over(const struct inquiry *inquiry)
{
	const char *phase = text_at(inquiry->pod, "status.phase");

	return text_equal(phase, "Succeeded") || text_equal(phase, "Failed") ||
	       json_at(inquiry->pod, "metadata.deletionTimestamp");
}

static bool template_unmade(struct inquiry *inquiry, const struct pod_claim *claim)
{
	struct answer *answer = &inquiry->answer;
	const struct fleet_query query = { .group = RESOURCE_GROUP,
					   .resource = "resourceclaimtemplates",
					   .namespace = inquiry->namespace,
					   .name = claim->template ?: "",
					   .metadata_only = true };
	const json_t *refusal = inquiry_last_event(inquiry, "FailedResourceClaimCreation");
	int rc = inquiry_get(inquiry, &query, NULL);

	if (rc == -ENOENT) {
		answer_advise(answer,
			      "Create the template in the namespace %s, or correct its name in the pod.",
			      inquiry->namespace);
		return answer_give(answer, VERDICT_TEMPLATE_MISSING,
				   "the ResourceClaimTemplate \"%s\" does not exist", query.name);
	}
	/* That the template was missing has passed. */
	if (!refusal || (rc == 0 && text_ends_with(text_at(refusal, "message"), "not found")))
		return false;
	answer_show(answer, "At %s the controller said: %s", event_time(refusal),
		    text_at(refusal, "message"));
	answer_advise(answer, "Remove the cause; the controller tries again by itself.");
	return answer_give(answer, VERDICT_CLAIM_MISSING, "no claim could be made from the template \"%s\"",
			   query.name);
}

static bool claim_lacking(struct inquiry *inquiry, const struct pod_claim *claim)
{
	struct answer *answer = &inquiry->answer;

	if (!claim->name)
		return template_unmade(inquiry, claim);
	if (!claim->missing && (inquiry->node || !json_at(claim->object, "metadata.deletionTimestamp")))
		return false;
	if (claim->template || inquiry->node)
		answer_advise(answer, "Delete the pod and make it again.");
	else
		answer_advise(answer, "Create the claim in the namespace %s, or correct its name in the pod.",
			      inquiry->namespace);
	return answer_give(answer, VERDICT_CLAIM_MISSING, "the ResourceClaim \"%s\" %s", claim->name,
			   claim->missing ? "does not exist" : "is being deleted");
}

static bool claims_lacking(struct inquiry *inquiry)
{
	const struct pod_claim *end = inquiry->claims + inquiry->claim_count, *claim;

	for (claim = inquiry->claims; claim < end; claim++) {
		if (claim_lacking(inquiry, claim))
			return true;
	}
	for (claim = inquiry->claims; claim < end; claim++) {
		if (claim->name)
			continue;
		answer_advise(&inquiry->answer, "If this lasts, check that kube-controller-manager runs.");
		return answer_give(
			&inquiry->answer,
			string_set_count(&inquiry->unread) ? VERDICT_CANNOT_TELL : VERDICT_STARTING,
			"no claim has been made from the template \"%s\" yet", claim->template ?: "");
	}
	return false;
}

static void show_nearest_class(struct answer *answer, json_t *classes, const char *wanted)
{
	const char *name, *nearest = NULL;
	size_t best = SIZE_MAX;
	json_t *class;

	json_object_foreach(classes, name, class) {
		size_t distance = edit_distance(name, wanted);

		if (distance < best) {
			best = distance;
			nearest = name;
		}
	}
	if (nearest)
		answer_show(answer, "Of the cluster's classes, %s has the nearest name.", nearest);
}

static bool class_missing(struct inquiry *inquiry, const struct demand *demand)
{
	struct answer *answer = &inquiry->answer;

	for (size_t i = 0; demand->classes && i < demand->want_count; i++) {
		const struct want *want = &demand->wants[i];

		if (json_object_get(demand->classes, want->class_name))
			continue;
		show_nearest_class(answer, demand->classes, want->class_name);
		answer_advise(answer, "Create the class, or make a new claim that names another.");
		return answer_give(answer, VERDICT_CLASS_MISSING,
				   "%s names the class \"%s\", which does not exist", want->title,
				   want->class_name);
	}
	return false;
}

void why_answer(struct inquiry *inquiry)
{
	AUTO(demand_clear) struct demand demand = { 0 };
	bool over = is_over(inquiry);

	if (over && !inquiry->node) {
		answer_give(&inquiry->answer, VERDICT_ENDED, "the pod has ended before it was given a node");
		return;
	}
	/* The claims of a pod that has ended are deleted in the ordinary way. */
	if (!over && claims_lacking(inquiry))
		return;
	if (!over)
		demand_read(inquiry, &demand);
	if (class_missing(inquiry, &demand))
		return;
	if (inquiry->node)
		why_placed(inquiry, &demand);
	else
		why_waiting(inquiry, &demand);
}
