#include "base/string_set.h"

#include "base/memory.h"
#include "base/thread.h"

static struct string_member *find(const struct string_set *set, const char *text)
{
	struct string_member *member = NULL;

	HASH_FIND_STR(set->members, text, member);
	return member;
}

struct string_member *string_set_add(struct string_set *set, const char *text)
{
	struct string_member *member = find(set, text);
	size_t length = strlen(text);

	if (!member) {
		member = xcalloc(1, sizeof(*member) + length + 1);
		memcpy(member->text, text, length + 1);
		HASH_ADD_KEYPTR(hh, set->members, member->text, length, member);
	}
	return member;
}

void string_set_remove(struct string_set *set, const char *text)
{
	struct string_member *member = find(set, text);

	if (member)
		HASH_DEL(set->members, member);
	free(member);
}

void string_set_clear(struct string_set *set)
{
	struct string_member *member = set->members;

	HASH_CLEAR(hh, set->members);
	while (member) {
		struct string_member *next = member->hh.next;

		free(member);
		member = next;
	}
}

void string_set_free_values(struct string_set *set)
{
	STRING_SET_FOREACH(member, set)
		free(member->value);
	string_set_clear(set);
}

struct string_set string_set_take(struct string_set *set)
{
	return (struct string_set){ TAKE(set->members) };
}

bool string_set_has(const struct string_set *set, const char *text)
{
	return find(set, text) != NULL;
}

void *string_set_value(const struct string_set *set, const char *text)
{
	const struct string_member *member = find(set, text);

	return member ? member->value : NULL;
}

size_t string_set_count(const struct string_set *set)
{
	return HASH_COUNT(set->members);
}

const char *string_intern(const char *text)
{
	static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
	static struct string_set texts;

	WITH_MUTEX(&mutex);
	return text ? string_set_add(&texts, text)->text : NULL;
}
