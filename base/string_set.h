/* A set of strings, each of which may carry a value. Zero is the empty set. Members stay in the order in
 * which they were added. */
#pragma once

#include <stdbool.h>
#include <uthash.h>

struct string_member {
	UT_hash_handle hh;
	void *value; /* for the caller to use */
	char text[];
};

struct string_set {
	struct string_member *members;
};

/* Copies the text, unless it is a member already. Returns the member, whose value is NULL at first. */
struct string_member *string_set_add(struct string_set *set, const char *text);
void string_set_remove(struct string_set *set, const char *text);

/* Each empties the set, and suits AUTO. The second frees the values too. */
void string_set_clear(struct string_set *set);
void string_set_free_values(struct string_set *set);

/* Moves all members to the result, which the caller clears. */
struct string_set string_set_take(struct string_set *set);

bool string_set_has(const struct string_set *set, const char *text);
void *string_set_value(const struct string_set *set, const char *text); /* NULL if it is no member */
size_t string_set_count(const struct string_set *set);

/* The process's one copy of a text, which is never freed: for the few values that thousands of devices share.
 * NULL stays NULL. Any thread. */
const char *string_intern(const char *text);

/* The body may add members, which are then visited too. It must not remove any. */
#define STRING_SET_FOREACH(member, set)                                                                      \
	for (struct string_member * (member) = (set)->members; (member); (member) = (member)->hh.next)
