#include "base/json_struct.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define AT(type, owner, offset) (*(type *)((char *)(owner) + (offset)))

static void read_list(const struct json_member *member, const json_t *array, void *ret)
{
	char *items = NULL;

	for (size_t i = 0; i < json_array_size(array); i++) {
		items = xgrow(items, i, member->item_size);
		json_struct_read(member->item, json_array_get(array, i), items + i * member->item_size);
	}
	AT(char *, ret, member->offset) = items;
	AT(size_t, ret, member->count_offset) = json_array_size(array);
}

void json_struct_read(const struct json_member *table, const json_t *object, void *ret)
{
	for (const struct json_member *member = table; member->path; member++) {
		json_t *value = json_at(object, member->path);
		json_int_t number = json_is_integer(value) ? json_integer_value(value) : member->absent;

		switch (member->type) {
		case MEMBER_TEXT:
			AT(char *, ret, member->offset) = xstrdup(json_string_value(value));
			break;
		case MEMBER_INT:
			AT(int, ret, member->offset) = (int)number;
			break;
		case MEMBER_LONG:
			AT(long long, ret, member->offset) = number;
			break;
		case MEMBER_BOOL:
			AT(bool, ret, member->offset) = json_is_true(value);
			break;
		case MEMBER_JSON:
			AT(json_t *, ret, member->offset) = json_incref(value);
			break;
		case MEMBER_LIST:
			read_list(member, value, ret);
			break;
		}
	}
}

static json_t *list_value(const struct json_member *member, const void *from)
{
	const char *items = AT(const char *, from, member->offset);
	size_t count = AT(const size_t, from, member->count_offset);
	json_t *array = count ? json_array() : NULL;

	for (size_t i = 0; i < count; i++)
		json_array_append_new(
			array, json_struct_write(member->item, items + i * member->item_size, json_object()));
	return array;
}

static json_t *number_value(const struct json_member *member, json_int_t number)
{
	return number == member->absent ? NULL : json_integer(number);
}

static json_t *value_of(const struct json_member *member, const void *from)
{
	switch (member->type) {
	case MEMBER_TEXT:
		return json_text(AT(const char *, from, member->offset));
	case MEMBER_INT:
		return number_value(member, AT(const int, from, member->offset));
	case MEMBER_LONG:
		return number_value(member, AT(const long long, from, member->offset));
	case MEMBER_BOOL:
		return AT(const bool, from, member->offset) ? json_true() : NULL;
	case MEMBER_JSON:
		return json_incref(AT(json_t *, from, member->offset));
	case MEMBER_LIST:
		return list_value(member, from);
	}
	return NULL;
}

static void set_at(json_t *object, const char *path, json_t *value)
{
	for (const char *dot; (dot = strchr(path, '.')); path = dot + 1) {
		AUTO_FREE char *key = xstrndup(path, dot - path);

		object = json_ensure_object(object, key);
	}
	json_object_set_new_nocheck(object, path, value);
}

json_t *json_struct_write(const struct json_member *table, const void *from, json_t *object)
{
	for (const struct json_member *member = table; member->path; member++) {
		json_t *value = value_of(member, from);

		if (value)
			set_at(object, member->path, value);
	}
	return object;
}

void json_struct_clear(const struct json_member *table, void *owner)
{
	for (const struct json_member *member = table; member->path; member++) {
		size_t *count = &AT(size_t, owner, member->count_offset);

		while (member->type == MEMBER_LIST && *count > 0)
			json_struct_clear(member->item,
					  AT(char *, owner, member->offset) + --*count * member->item_size);
		if (member->type == MEMBER_TEXT || member->type == MEMBER_LIST)
			free(TAKE(AT(char *, owner, member->offset)));
		if (member->type == MEMBER_JSON)
			json_decref(TAKE(AT(json_t *, owner, member->offset)));
	}
}
