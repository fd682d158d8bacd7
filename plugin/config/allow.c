#include "plugin/config/allow.h"

#include "base/json.h"
#include "base/text.h"
#include "plugin/config/setting_access.h"
#include "settings/settings.h"

static bool has_field(const struct field *fields, const char *name)
{
	while (fields->name && !text_equal(fields->name, name))
		fields++;
	return fields->name;
}

static int read_allow(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	AUTO_FREE struct field *fields = xcalloc(2 * access_row_count + 1, sizeof(*fields));
	size_t count = 0;

	for (size_t i = 0; i < access_row_count; i++) {
		const struct setting_access *access = access_rows[i].access;

		if (access->allow_key && !has_field(fields, access->allow_key))
			fields[count++] =
				(struct field){ access->allow_key,
						.type = access->list ? access->list->type : type->item };
		if (access->closing_key)
			fields[count++] = (struct field){ access->closing_key, .type = type->item };
	}
	return schema_read(OBJECT(fields, NULL), at, ret, err);
}

const struct type allow_schema = { .read = read_allow, .item = &schema_boolean };

int allow_read_entry(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	if (schema_read(&schema_boolean, at, ret, err) == 0)
		return 0;
	return schema_read(type->item, at, ret, err);
}

int allow_read_ranges(const struct type *type, const struct config_node *at, json_t **ret, struct error *err)
{
	json_auto_t *ranges = json_array();

	for (size_t i = 0; i < (json_is_array(at->value) ? json_array_size(at->value) : 1); i++) {
		struct config_node item = config_node_item(at, i);
		const char *text = config_node_text(&item);

		if (!text || !ranges_parse(text, 0, type->max, ranges)) {
			AUTO_FREE char *accepts = xasprintf(
				"true, false, or numbers and ranges from 0 to %lld, such as \"1,4-7\"",
				type->max);
			return config_node_refuse(&item, err, accepts);
		}
		if (json_array_size(ranges) > 4096)
			return config_node_fail(at, err, "past the limit of 4096 numbers and ranges");
	}
	*ret = TAKE(ranges);
	return 0;
}

bool allow_has_number(const json_t *list, const json_t *value)
{
	return ranges_contain(list, json_integer_value(value));
}

bool allow_has_choice(const json_t *list, const json_t *value)
{
	return json_array_has_text(list, json_string_value(value));
}

/* The top bit is the kind of membership, not part of the partition's number. */
bool allow_has_pkey(const json_t *list, const json_t *value)
{
	return allow_has_number(list, value) ||
	       ranges_contain(list, json_integer_value(value) ^ PKEY_FULL_MEMBER);
}

bool allow_has_addresses(const json_t *list, const json_t *value)
{
	for (size_t i = 0; i < json_array_size(value); i++) {
		struct ip address = value_ip(json_array_get(value, i));
		bool found = false;

		for (size_t j = 0; !found && j < json_array_size(list); j++) {
			struct ip subnet = value_ip(json_array_get(list, j));

			found = ip_contains(&subnet, &address);
		}
		if (!found)
			return false;
	}
	return true;
}

bool allow_has_names(const json_t *list, const json_t *value)
{
	for (size_t i = 0; i < setting_count(value); i++)
		if (!json_array_has_text(list, setting_text(value, i)))
			return false;
	return true;
}

bool allow_has_keys(const json_t *list, const json_t *value)
{
	const char *key;
	json_t *unused;

	json_object_foreach((json_t *)value, key, unused)
		if (!json_array_has_text(list, key))
			return false;
	return true;
}

bool allow_has_vlan_links(const json_t *list, const json_t *value)
{
	for (size_t i = 0; i < json_array_size(value); i++)
		if (!allow_has_number(list, json_at(json_array_get(value, i), "id")))
			return false;
	return true;
}
