#include "plugin/config/node_selector.h"

#include <limits.h>

#include "base/json.h"
#include "base/text.h"

#define NAME_KEY "/name"

json_t *node_selector_labels(const json_t *node)
{
	if (!node)
		return NULL;

	json_t *labels = json_deep_copy(json_at(node, "metadata.labels")) ?: json_object();

	json_set_text(labels, NAME_KEY, json_text_at(node, "metadata.name"));
	return labels;
}

bool node_selector_compares(const char *value, const char *operation, const char *limit)
{
	long long a, b;

	if (!value || !limit || text_to_int(value, 10, LLONG_MIN, LLONG_MAX, &a) < 0 ||
	    text_to_int(limit, 10, LLONG_MIN, LLONG_MAX, &b) < 0)
		return false;
	return text_equal(operation, "Gt") ? a > b : text_equal(operation, "Lt") && a < b;
}

static bool meets(const json_t *requirement, const json_t *labels, const char *key)
{
	const char *operation = json_text_at(requirement, "operator");
	const char *value = json_string_value(json_object_get(labels, key));
	const json_t *values = json_at(requirement, "values");

	if (text_equal(operation, "In") || text_equal(operation, "NotIn"))
		return (value && json_array_has_text(values, value)) == text_equal(operation, "In");
	if (text_equal(operation, "Exists") || text_equal(operation, "DoesNotExist"))
		return (value != NULL) == text_equal(operation, "Exists");
	return node_selector_compares(value, operation, json_string_value(json_array_get(values, 0)));
}

/* An empty term matches no node. The name is the only field that Kubernetes lets a term ask for. */
static bool term_matches(const json_t *term, const json_t *labels)
{
	const json_t *expressions = json_at(term, "matchExpressions"), *fields = json_at(term, "matchFields");
	bool matches = labels && json_array_size(expressions) + json_array_size(fields) > 0;
	const json_t *requirement;
	size_t i;

	json_array_foreach(expressions, i, requirement)
		matches = matches && meets(requirement, labels, json_text_at(requirement, "key") ?: "");
	json_array_foreach(fields, i, requirement)
		matches = matches && meets(requirement, labels, NAME_KEY);
	return matches;
}

/* NULL for a mapping of labels, even if it has a label of this name. */
static const json_t *terms_of(const json_t *selector)
{
	const json_t *terms = json_object_get(selector, "nodeSelectorTerms");

	return json_is_array(terms) ? terms : NULL;
}

bool node_selector_matches(const json_t *selector, const json_t *labels)
{
	const char *key;
	json_t *each;
	size_t i;

	json_array_foreach(terms_of(selector), i, each) {
		if (term_matches(each, labels))
			return true;
	}
	if (terms_of(selector))
		return false;
	json_object_foreach((json_t *)selector, key, each) {
		if (!json_equal(each, json_object_get(labels, key)))
			return false;
	}
	return true;
}

bool node_selectors_exclude(const json_t *a, const json_t *b)
{
	const char *key;
	json_t *value;

	if (terms_of(a) || terms_of(b))
		return false;
	json_object_foreach((json_t *)a, key, value) {
		if (!json_equal(value, json_object_get(b, key) ?: value))
			return true;
	}
	return false;
}
