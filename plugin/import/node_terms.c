#include "plugin/import/node_terms.h"

#include "base/json.h"

json_t *node_term_of_labels(const json_t *labels)
{
	json_t *term = json_object(), *value;
	const char *key;

	json_object_foreach((json_t *)labels, key, value)
		json_array_append_new(
			json_ensure_array(term, "matchExpressions"),
			json_pack("{ss ss s[O]}", "key", key, "operator", "In", "values", value));
	return term;
}

json_t *node_term_of_names(const char *operation, const json_t *names)
{
	return json_pack("{s[{ss ss sO}]}", "matchFields", "key", "metadata.name", "operator", operation,
			 "values", names);
}

void node_terms_narrow(json_t *terms, json_t *further)
{
	json_t *term, *requirements;
	const char *key;
	size_t i;

	json_array_foreach(terms, i, term) {
		if (!json_array_size(json_at(term, "matchExpressions")) &&
		    !json_array_size(json_at(term, "matchFields")))
			continue;
		json_object_foreach(further, key, requirements) {
			if (!json_at(term, key))
				json_object_set_new(term, key, json_array());
			json_array_extend(json_at(term, key), requirements);
		}
	}
	json_decref(further);
}
