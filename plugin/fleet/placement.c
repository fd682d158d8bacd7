#include "plugin/fleet/placement.h"

#include <limits.h>

#include "base/json.h"
#include "base/text.h"

#define REQUIRED_AFFINITY "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution"

/* The operators Gt and Lt. */
static bool compares(const char *value, const char *operation, const char *limit)
{
	long long a, b;

	if (!value || !limit || text_to_int(value, 10, LLONG_MIN, LLONG_MAX, &a) < 0 ||
	    text_to_int(limit, 10, LLONG_MIN, LLONG_MAX, &b) < 0)
		return false;
	return text_equal(operation, "Gt") ? a > b : text_equal(operation, "Lt") && a < b;
}

/* value is NULL if the node has no such label. */
static bool meets(const json_t *requirement, const char *value)
{
	const char *operation = text_at(requirement, "operator");
	const json_t *values = json_at(requirement, "values");

	if (text_equal(operation, "In") || text_equal(operation, "NotIn"))
		return (value && json_array_has_text(values, value)) == text_equal(operation, "In");
	if (text_equal(operation, "Exists") || text_equal(operation, "DoesNotExist"))
		return (value != NULL) == text_equal(operation, "Exists");
	return compares(value, operation, json_string_value(json_array_get(values, 0)));
}

static bool term_selects(const json_t *term, const json_t *node)
{
	const json_t *labels = json_at(term, "matchExpressions"), *fields = json_at(term, "matchFields");
	bool selects = json_array_size(labels) + json_array_size(fields) > 0;

	FOR_EACH_JSON(requirement, labels)
		selects = selects && meets(requirement, json_text_in(node, "metadata.labels",
								     text_at(requirement, "key")));
	FOR_EACH_JSON(requirement, fields)
		selects = selects && meets(requirement, json_text_at(node, text_at(requirement, "key")));
	return selects;
}

static bool selects(const json_t *selector, const json_t *node)
{
	FOR_EACH_JSON(term, json_at(selector, "nodeSelectorTerms")) {
		if (term_selects(term, node))
			return true;
	}
	return !selector;
}

static bool tolerates(const json_t *toleration, const json_t *taint)
{
	const char *key = text_at(toleration, "key"), *effect = text_at(toleration, "effect");
	const char *operation = text_at(toleration, "operator"), *value = text_at(toleration, "value");

	if ((*key && !text_equal(key, text_at(taint, "key"))) ||
	    (*effect && !text_equal(effect, text_at(taint, "effect"))))
		return false;
	if (!*operation || text_equal(operation, "Equal"))
		return text_equal(value, text_at(taint, "value"));
	return text_equal(operation, "Exists") || compares(text_at(taint, "value"), operation, value);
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
	const char *key;
	json_t *value;

	json_object_foreach(json_at(inquiry->pod, "spec.nodeSelector"), key, value) {
		if (!text_equal(json_text_in(node, "metadata.labels", key), json_string_value(value)))
			return "the pod's nodeSelector leaves out";
	}
	if (!selects(json_at(inquiry->pod, REQUIRED_AFFINITY), node))
		return "the pod's node affinity leaves out";
	for (size_t i = 0; i < inquiry->claim_count; i++) {
		const json_t *allocation = json_at(inquiry->claims[i].object, "status.allocation");

		if (!selects(json_at(allocation, "nodeSelector") ?: json_at(allocation, "availableOnNodes"),
			     node))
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
