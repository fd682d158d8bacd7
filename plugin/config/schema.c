#include "plugin/config/schema.h"

#include <string.h>

#include "base/spelling.h"
#include "base/text.h"
#include "plugin/config/yaml.h"

int schema_read(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	json_auto_t *value = NULL;
	int rc = type->read(type, at, &value, err);

	if (rc == 0 && type->check)
		rc = type->check(at, value, err);
	if (rc < 0)
		return rc;
	*ret = TAKE(value);
	return 0;
}

static int read_boolean(const struct type *type, const struct config_node *at, json_t **ret,
			struct error *err)
{
	/* Kubernetes reads YAML 1.1, so its users write these too. */
	const char *word = yaml_source_text(at->source) ?: "";

	if (json_is_true(at->value) || !strcasecmp(word, "yes") || !strcasecmp(word, "on"))
		*ret = json_true();
	else if (json_is_false(at->value) || !strcasecmp(word, "no") || !strcasecmp(word, "off"))
		*ret = json_false();
	else
		return config_node_refuse(at, err, type->accepts);
	return 0;
}

const struct type schema_boolean = { .read = read_boolean, .accepts = "true or false, without quotes" };

int schema_integer(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	/* Some tools write every number with a point. A double holds each of our bounds exactly. */
	double number = json_number_value(at->value);

	if (!json_is_number(at->value) || number < (double)type->min || number > (double)type->max ||
	    number != (double)(json_int_t)number) {
		AUTO_FREE char *accepts = xasprintf("an integer from %lld to %lld%s", type->min, type->max,
						    json_is_string(at->value) ? ", without quotes" : "");
		return config_node_refuse(at, err, accepts);
	}
	*ret = json_integer((json_int_t)number);
	return 0;
}

int schema_choice(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	const char *text = config_node_text(at);
	AUTO_FREE char *accepts = NULL;

	for (const char *const *choice = type->choices; *choice; choice++) {
		if (text && strcasecmp(text, *choice) == 0) {
			*ret = json_string(*choice);
			return 0;
		}
		text_append(&accepts, choice[1] ? ", " : " or ", "%s", *choice);
	}
	return config_node_refuse(at, err, accepts);
}

int schema_text(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	const char *text = config_node_text(at);
	json_t *value = text ? type->parse(text) : NULL;

	if (!value)
		return config_node_refuse(at, err, type->accepts);
	*ret = value;
	return 0;
}

static int check_length(const struct type *type, const struct config_node *at, size_t length,
			struct error *err)
{
	if ((json_int_t)length < type->min)
		return config_node_refuse(at, err, "at least one entry");
	if ((json_int_t)length > type->max)
		return config_node_fail(at, err, "%zu entries are past the limit of %lld", length, type->max);
	return 0;
}

int schema_list(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	size_t length = json_is_array(at->value) ? json_array_size(at->value) : 1;
	json_auto_t *list = json_array();
	int rc = check_length(type, at, length, err);

	for (size_t i = 0; rc == 0 && i < length; i++) {
		struct config_node item = config_node_item(at, i);
		json_t *value = NULL;

		rc = schema_read(type->item, &item, &value, err);
		if (rc == 0)
			json_array_append_new(list, value);
	}
	if (rc == 0)
		*ret = TAKE(list);
	return rc;
}

int schema_map(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	json_auto_t *map = json_object();
	const char *key;
	json_t *unused;

	if (!json_is_object(at->value))
		return config_node_refuse(at, err, "a mapping of names to values");

	int rc = check_length(type, at, json_object_size(at->value), err);
	if (rc < 0)
		return rc;
	json_object_foreach((json_t *)at->value, key, unused) {
		struct config_node member = config_node_member(at, key);
		json_auto_t *name = type->key->parse(key);
		json_t *value = NULL;

		if (!name)
			return config_node_fail(&member, err, "this name is not accepted; use %s",
						type->key->accepts);
		rc = schema_read(type->item, &member, &value, err);
		if (rc < 0)
			return rc;
		json_object_set_new(map, json_string_value(name), value);
	}
	*ret = TAKE(map);
	return 0;
}

static char *field_names(const struct field *fields)
{
	char *names = NULL;

	for (const struct field *field = fields; field->name; field++) {
		if (field->type)
			text_append(&names, ", ", "%s", field->name);
	}
	return names;
}

static int check_key(const struct field *fields, const struct config_node *member, struct error *err)
{
	size_t best = strlen(member->key) / 2 + 1;
	const char *nearest = NULL;

	for (const struct field *field = fields; field->name; field++) {
		if (text_equal(field->name, member->key))
			return field->type ? 0 : config_node_fail(member, err, "%s", field->refusal);
	}
	for (const struct field *field = fields; field->name; field++) {
		size_t distance = edit_distance(field->name, member->key);

		if (field->type && distance < best) {
			best = distance;
			nearest = field->name;
		}
	}

	AUTO_FREE char *names = field_names(fields);
	if (nearest)
		return config_node_fail(member, err, "unknown key; did you mean %s? The keys here are %s",
					nearest, names);
	return config_node_fail(member, err, "unknown key; the keys here are %s", names);
}

static bool is_missing(const struct type *type, const json_t *value)
{
	bool collection = type->fields || type->item;

	return !value || (json_is_null(value) && collection && !type->never_blank);
}

static int read_field(const struct field *field, const struct config_node *at, json_t *object,
		      struct error *err)
{
	struct config_node member = config_node_member(at, field->name);
	json_t *value = NULL;
	int rc = 0;

	if (field->type && !is_missing(field->type, member.value))
		rc = schema_read(field->type, &member, &value, err);
	else if (field->fallback)
		value = json_loads(field->fallback, JSON_DECODE_ANY, NULL);
	if (value)
		json_object_set_new(object, field->name, value);
	return rc;
}

static int refuse_missing(const struct field *field, const struct config_node *at, struct error *err)
{
	const char *const *choices = field->type->choices;

	if (choices && !choices[1])
		return member_fail(at, field->name, err, "missing; add \"%s: %s\"", field->name, choices[0]);
	return member_fail(at, field->name, err, "missing; it is required here");
}

/* The order gives the most telling error: a wrong kind before the keys that come with that kind, and a
 * misspelt key before the required one that it was meant to be. */
int schema_object(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	json_auto_t *object = json_object();
	const char *key;
	json_t *unused;
	int rc = 0;

	if (!json_is_object(at->value)) {
		AUTO_FREE char *names = field_names(type->fields);
		AUTO_FREE char *accepts = xasprintf("a mapping with the keys %s", names);

		return config_node_refuse(at, err, accepts);
	}
	for (const struct field *field = type->fields; field->name; field++)
		rc = rc ?: read_field(field, at, object, err);
	json_object_foreach((json_t *)at->value, key, unused) {
		struct config_node member = config_node_member(at, key);

		rc = rc ?: check_key(type->fields, &member, err);
	}
	if (rc < 0)
		return rc;
	for (const struct field *field = type->fields; field->name; field++) {
		if (field->required && !json_object_get(object, field->name))
			return refuse_missing(field, at, err);
	}
	*ret = TAKE(object);
	return 0;
}
