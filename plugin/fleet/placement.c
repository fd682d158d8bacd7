#include "plugin/fleet/placement.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/node_selector.h"

#define REQUIRED_AFFINITY "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"

static bool tolerates(const json_t *toleration, const json_t *taint)
{
	const char *key = text_at(toleration, "key"), *effect = text_at(toleration, "effect");
	const char *operation = text_at(toleration, "operator"), *value = text_at(toleration, "value");

	if ((*key && !text_equal(key, text_at(taint, "key"))) ||
	    (*effect && !text_equal(effect, text_at(taint, "effect"))))
		return false;
	if (!*operation || text_equal(operation, "Equal"))
		return text_equal(value, text_at(taint, "value"));
	return text_equal(operation, "Exists") ||
	       node_selector_compares(text_at(taint, "value"), operation, value);
}

bool taint_repels(const json_t *taint, const json_t *tolerations)
{
	const char *effect = text_at(taint, "effect");

	FOR_EACH_JSON(toleration, tolerations) {
		if (tolerates(toleration, taint))
			return false;
	}
	return text_equal(effect, "NoSchedule") || text_equal(effect, "NoExecute");
}

static const char *excluded_by_pod(const struct inquiry *inquiry, const json_t *node)
{
	json_auto_t *labels = node_selector_labels(node);

	if (!node_selector_matches(json_at(inquiry->pod, "spec.nodeSelector"), labels))
		return "the pod's nodeSelector leaves out";
	if (!node_selector_matches(json_at(inquiry->pod, REQUIRED_AFFINITY), labels))
		return "the pod's node affinity leaves out";
	for (size_t i = 0; i < inquiry->claim_count; i++) {
		const json_t *allocation = json_at(inquiry->claims[i].object, "status.allocation");

		if (!node_selector_matches(json_at(allocation, "nodeSelector")
						   ?: json_at(allocation, "availableOnNodes"),
					   labels))
			return "cannot reach a claim of the pod that is allocated already";
	}
	return NULL;
}

struct exclusion placement_check(const struct inquiry *inquiry, const json_t *node)
{
	const json_t *tolerations = json_at(inquiry->pod, "spec.tolerations");
	const char *reason = excluded_by_pod(inquiry, node);

	if (reason)
		return (struct exclusion){ string_intern(reason), false };
	if (json_true_at(node, "spec.unschedulable")) {
		json_auto_t *cordon = json_pack("{ss ss}", "key", "node.kubernetes.io/unschedulable",
						"effect", "NoSchedule");

		if (taint_repels(cordon, tolerations))
			return (struct exclusion){ string_intern("is cordoned"), true };
	}
	FOR_EACH_JSON(taint, json_at(node, "spec.taints")) {
		if (!taint_repels(taint, tolerations))
			continue;

		AUTO_FREE char *text =
			xasprintf("has the taint %s that the pod does not tolerate", text_at(taint, "key"));
		return (struct exclusion){ string_intern(text), true };
	}
	return (struct exclusion){ 0 };
}
