/* The administrator's own attributes: only names and values that every Kubernetes release will take. */
#include <ctype.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/node_schema.h"
#include "plugin/config/selector.h"
#include "plugin/config/values.h"

/* The API's 32 entries, less type, rdma and two capacities. */
#define NAMES_MAX 28
#define VALUE_MAX 64

/* A rule may correct what the node reports, such as a NUMA node in a VM, with a value of the same type. It
 * may not change what identifies a device, which JSON_NULL marks. */
static const struct {
	const char *name;
	json_type type;
} built_in[] = {
	{ "type", JSON_NULL },
	{ "rdma", JSON_NULL },
	{ "group", JSON_NULL },
	{ "pciAddress", JSON_NULL },
	{ "driver", JSON_NULL },
	{ "ifName", JSON_NULL },
	{ "rdmaDevice", JSON_NULL },
	{ "pfName", JSON_NULL },
	{ "pfPciAddress", JSON_NULL },
	{ "vfIndex", JSON_NULL },
	{ "linkType", JSON_NULL },
	{ "vendor", JSON_NULL },
	{ "device", JSON_NULL },
	{ "rdmaProtocol", JSON_NULL },
	{ "guid", JSON_NULL },
	{ "pkey", JSON_NULL },
	{ "k8s.cni.cncf.io/resourceName", JSON_NULL },
	{ "k8s.cni.cncf.io/deviceID", JSON_NULL },
	{ "resource.kubernetes.io/pciBusID", JSON_NULL },
	{ "firmware", JSON_STRING },
	{ "eswitchMode", JSON_STRING },
	{ "nearestGpu", JSON_STRING },
	{ "resource.kubernetes.io/pcieRoot", JSON_STRING },
	{ "odp", JSON_TRUE },
	{ "speedMbps", JSON_INTEGER },
	{ "maxMtu", JSON_INTEGER },
	{ "numaNode", JSON_INTEGER },
	{ "resource.kubernetes.io/numaNode", JSON_INTEGER },
	{ "dra.net/numaNode", JSON_INTEGER },
};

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
	else if (text && *text && strlen(text) <= VALUE_MAX && value_is_printable(text))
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

static int check_correction(const struct config_node *at, const json_t *value, json_type type,
			    struct error *err)
{
	if (type == JSON_NULL)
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
static int check_attribute(const struct config_node *at, const json_t *value, json_t *owners,
			   struct error *err)
{
	for (size_t i = 0; i < ARRAY_SIZE(built_in); i++) {
		if (text_equal(at->key, built_in[i].name))
			return check_correction(at, value, built_in[i].type, err);
	}

	AUTO_FREE char *key = outline(at->key);
	const char *owner = json_string_value(json_object_get(owners, key));

	if (owner && !text_equal(owner, at->key))
		return config_node_fail(
			at, err,
			"collides with %s on Kubernetes 1.30, which spells names in lower case "
			"with dashes; use another name",
			owner);
	json_set_text(owners, key, at->key);
	return 0;
}

static int check_rules(const struct config_node *at, json_t *rules, struct error *err)
{
	json_auto_t *owners = json_object();
	json_auto_t *names = json_object();
	json_t *rule, *value;
	const char *name;
	size_t index;

	for (size_t i = ARRAY_SIZE(built_in); i-- > 0;) {
		AUTO_FREE char *key = outline(built_in[i].name);

		json_set_text(owners, key, built_in[i].name);
	}
	json_array_foreach(rules, index, rule) {
		struct config_node item = config_node_item(at, index), set = config_node_member(&item, "set");

		json_object_foreach(json_at(rule, "set"), name, value) {
			struct config_node member = config_node_member(&set, name);
			int rc = check_attribute(&member, value, owners, err);

			if (rc < 0)
				return rc;
			json_object_set_new(names, name, json_true());
			if (json_object_size(names) > NAMES_MAX)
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
