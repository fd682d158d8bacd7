/* Structs as JSON objects, by table, so that each key of a stored format is spelt once. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

enum json_member_type { MEMBER_TEXT, MEMBER_INT, MEMBER_LONG, MEMBER_BOOL, MEMBER_JSON, MEMBER_LIST };

/* A table of these ends in one with no path. NULL, false, an empty list and the absent number are left out of
 * the object, and stand for a key that is missing or of another type. */
struct json_member {
	const char *path; /* as for json_at() */
	enum json_member_type type;
	int absent;
	size_t offset;

	/* Of a list: the table of its items, their size, and where their count is. */
	const struct json_member *item;
	size_t item_size, count_offset;
};

// clang-format off
/* The type follows from the member's own. Further arguments are designated initialisers. */
#define JSON_MEMBER(owner, member, key, ...) { \
	.path = (key), \
	.type = _Generic(((owner *)0)->member, char *: MEMBER_TEXT, const char *: MEMBER_TEXT, \
			 int: MEMBER_INT, long long: MEMBER_LONG, bool: MEMBER_BOOL, json_t *: MEMBER_JSON), \
	.offset = offsetof(owner, member), __VA_ARGS__ }

/* An array that grows with APPEND(), and its size_t count. */
#define JSON_LIST(owner, member, count, key, table) { \
	.path = (key), .type = MEMBER_LIST, .offset = offsetof(owner, member), .item = (table), \
	.item_size = sizeof(*((owner *)0)->member), .count_offset = offsetof(owner, count) }
// clang-format on

/* Fills in members that own nothing yet. Texts are copied, and JSON values get a reference. */
void json_struct_read(const struct json_member *table, const json_t *object, void *ret);

/* Adds the members to object, and returns that. */
json_t *json_struct_write(const struct json_member *table, const void *from, json_t *object);

/* Frees what the members own, and leaves those members empty. */
void json_struct_clear(const struct json_member *table, void *owner);
