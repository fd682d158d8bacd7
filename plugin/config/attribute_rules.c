/* The administrator's own attributes: only names and values that every Kubernetes release will take. */
#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "base/string_set.h"
#include "base/text.h"
#include "plugin/config/node_config.h"
#include "plugin/config/node_schema.h"
#include "plugin/config/selector.h"
#include "plugin/config/values.h"
#include "plugin/model/attribute_table.h"

/* The API's 32 entries, less type, rdma and two capacities. */
#define NAMES_MAX 28

#define JSON_TYPE_STRING JSON_STRING
#define JSON_TYPE_INT JSON_INTEGER
#define JSON_TYPE_BOOL JSON_TRUE
#define RULE_ROW(name, type, correctable, value) { name, JSON_TYPE_##type, correctable },

static const struct built_in_attribute {
	const char *name;
	json_type type;
	bool correctable;
} built_in[] = { BUILT_IN_ATTRIBUTES(RULE_ROW) };

static json_t *parse_name(const char *text)
{
	const char *name = value_after_domain(text, 63);

	if (!name || !value_made_of(name, ALPHANUMERIC "_", 32) || isdigit((unsigned char)*name) ||
	    !strpbrk(name, ALPHANUMERIC))
		return NULL;
	return json_string(text);
}

/* The API has no fractions, so 1.10 stays the text that it was written as. */
static int read_value(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	const char *text = config_node_text(at);

	if (json_is_integer(at->value) || json_is_boolean(at->value))
		*ret = json_deep_copy(at->value);
	else if (text && *text && strlen(text) <= ATTRIBUTE_VALUE_MAX && value_is_printable(text))
		*ret = json_string(text);
	else
		return config_node_refuse(at, err, type->accepts);
	return 0;
}

/* Kubernetes 1.30 spells names in lower case with dashes, and the standard ones without their domain. Names
 * that would be one there have the same outline. */
static char *outline(const char *name)
{
	static const char *const implied[] = { "resource.kubernetes.io/", "dra.net/", "k8s.cni.cncf.io/",
					       "nic.dra/" };

	for (size_t i = 0; i < ARRAY_SIZE(implied); i++) {
		if (text_starts_with(name, implied[i]))
			name += strlen(implied[i]);
	}

	char *text = xstrdup(name), *end = text;
	for (; *name; name++) {
		if (*name != '_')
			*end++ = (char)tolower((unsigned char)*name);
	}
	*end = '\0';
	return text;
}

bool node_config_sets_attribute(const json_t *attributes, const char *name)
{
	AUTO_FREE char *wanted = outline(name);
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)attributes, key, value) {
		AUTO_FREE char *found = outline(key);

		if (text_equal(found, wanted))
			return true;
	}
	return false;
}

static int check_correction(const struct config_node *at, const json_t *value,
			    const struct built_in_attribute *attribute, struct error *err)
{
	json_type type = attribute->type;

	if (!attribute->correctable)
		return config_node_fail(
			at, err,
			"this attribute identifies the device, so only nicdra sets it; use another name");
	if (type != (json_is_false(value) ? JSON_TRUE : json_typeof(value)))
		return config_node_refuse(at, err,
					  type == JSON_STRING ? "text, in quotes"
					  : type == JSON_TRUE ? "true or false"
							      : "an integer");
	return 0;
}

/* owners maps each outline to the name that has it. */
static int check_attribute(const struct config_node *at, const json_t *value, struct string_set *owners,
			   struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(built_in); i++) {
		if (text_equal(at->key, built_in[i].name))
			return check_correction(at, value, &built_in[i], err);
	}

	AUTO_FREE char *key = outline(at->key);
	const char *owner = string_set_value(owners, key);

	if (owner && !text_equal(owner, at->key))
		return config_node_fail(
			at, err,
			"collides with %s on Kubernetes 1.30, which spells names in lower case "
			"with dashes; use another name",
			owner);
	string_set_add(owners, key)->value = (void *)at->key;
	return 0;
}

static int check_rules(const struct config_node *at, json_t *rules, struct error *err)
{
	AUTO(string_set_clear) struct string_set owners = { 0 };
	AUTO(string_set_clear) struct string_set names = { 0 };
	json_t *rule, *value;
	const char *name;
	size_t index;

	for (size_t i = ARRAY_SIZE(built_in); i-- > 0;) {
		AUTO_FREE char *key = outline(built_in[i].name);

		string_set_add(&owners, key)->value = (void *)built_in[i].name;
	}
	json_array_foreach(rules, index, rule) {
		struct config_node item = config_node_item(at, index), set = config_node_member(&item, "set");

		json_object_foreach(json_at(rule, "set"), name, value) {
			struct config_node member = config_node_member(&set, name);
			int rc = check_attribute(&member, value, &owners, err);

			if (rc < 0)
				return rc;
			string_set_add(&names, name);
			if (string_set_count(&names) > NAMES_MAX)
				return config_node_fail(
					&member, err,
					"past the limit of %d attribute names in all rules together",
					NAMES_MAX);
		}
	}
	return 0;
}

static const struct type attribute_set = {
	.read = schema_map,
	.key = TEXT(parse_name, "at most 32 letters, digits and '_', not starting with a digit, after an "
				"optional DNS domain and '/'"),
	.item = TYPE(.read = read_value,
		     .accepts =
			     "an integer, true, false, or 1 to 64 bytes of text with no control characters"),
	.max = NAMES_MAX,
};

static const struct field rule_fields[] = {
	{ "select", .type = &selector_list, .required = true },
	{ "nodeSelector", .type = &selector_of_nodes },
	{ "set", .type = &attribute_set, .required = true },
	{ 0 },
};

const struct type node_schema_attributes = {
	.read = schema_list,
	.item = OBJECT(rule_fields, NULL),
	.max = 4096,
	.check = check_rules,
};
