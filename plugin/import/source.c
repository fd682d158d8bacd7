#include "plugin/import/source.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/yaml.h"
#include "plugin/import/notes.h"

/* jansson keeps a key with its member, so the key's address stands for the member. */
struct taken_key {
	UT_hash_handle hh;
	const char *key;
	bool whole;
};

/* A name such as 5 is a number to YAML. */
static const char *metadata_text(const struct source *source, const char *key)
{
	return json_text_in(source->value, "metadata", key)
		       ?: yaml_source_text(
				  yaml_source_member(yaml_source_member(source->places, "metadata"), key));
}

struct source *source_new(struct import *import, const char *file, json_t *value, const json_t *places)
{
	struct source *source = xcalloc(1, sizeof(*source));
	const char *version = json_text_at(value, "apiVersion") ?: "";
	AUTO_FREE char *group = xstrndup(version, strchr(version, '/') ? strcspn(version, "/") : 0);

	*source = (struct source){
		.import = import,
		.value = json_incref(value),
		.api_group = string_intern(group),
		.kind = json_text_at(value, "kind") ?: "",
		.file = file,
		.line = yaml_source_line(places),
		.places = json_incref((json_t *)places),
	};
	source->folds_case = !*source->kind;
	source->name = metadata_text(source, "name") ?: "";
	source->namespace = json_at(value, "metadata.namespace") ? metadata_text(source, "namespace") : NULL;
	source->names_namespace = source->namespace && *source->namespace;
	if (*source->kind)
		source->title = xasprintf("%.63s%s%.63s%s%.253s", source->kind,
					  *source->name || source->names_namespace ? " " : "",
					  source->names_namespace ? source->namespace : "",
					  source->names_namespace ? "/" : "", source->name);
	if (!source->names_namespace)
		source->namespace = import->options->namespace ?: "default";
	return source;
}

void source_free(struct source *source)
{
	struct taken_key *taken = source->taken;

	HASH_CLEAR(hh, source->taken);
	for (struct taken_key *next; taken; taken = next) {
		next = taken->hh.next;
		free(taken);
	}
	for (struct source *inner = source->inner, *next; inner; inner = next) {
		next = inner->next_inner;
		source_free(inner);
	}
	json_decref(source->value);
	json_decref(source->places);
	free(source->title);
	free(source);
}

bool source_is(const struct source *source, const char *api_group, const char *kind)
{
	return text_equal(source->kind, kind) &&
	       (text_equal(source->api_group, api_group) || !json_at(source->value, "apiVersion"));
}

/* The key as the object holds it, or NULL. Of several spellings, Go keeps the last. */
static const char *find_key(const struct source *source, const json_t *object, const char *key)
{
	const char *each, *found = NULL;
	json_t *value;

	if (!source->folds_case)
		return json_object_iter_key(json_object_iter_at((json_t *)object, key));
	json_object_foreach((json_t *)object, each, value) {
		if (strcasecmp(each, key) == 0)
			found = each;
	}
	return found;
}

static json_t *value_of(const char *key)
{
	json_t *value = key ? json_object_iter_value(json_object_key_to_iter(key)) : NULL;

	return json_is_null(value) ? NULL : value;
}

json_t *source_peek(const struct source *source, const json_t *object, const char *key)
{
	return value_of(find_key(source, object, key));
}

static struct taken_key *find_mark(const struct source *source, const char *key)
{
	struct taken_key *taken;

	HASH_FIND_PTR(source->taken, (const void *)&key, taken);
	return taken;
}

static void mark(struct source *source, const char *key, bool whole)
{
	struct taken_key *taken = find_mark(source, key);

	source_worsen(source, OUTCOME_CARRIED);
	if (key && !taken) {
		taken = xcalloc(1, sizeof(*taken));
		taken->key = key;
		HASH_ADD_PTR(source->taken, key, taken);
	}
	if (taken)
		taken->whole |= whole;
}

static json_t *take_type(struct source *source, const json_t *object, const char *key, json_type type)
{
	const char *own = find_key(source, object, key);
	json_t *value = value_of(own);
	bool fits = !value || json_typeof(value) == type;

	mark(source, fits ? own : NULL, false);
	return fits ? value : NULL;
}

json_t *take_whole(struct source *source, const json_t *object, const char *key)
{
	const char *own = find_key(source, object, key);

	mark(source, own, true);
	return value_of(own);
}

const char *take_text(struct source *source, const json_t *object, const char *key)
{
	const char *text = json_string_value(take_type(source, object, key, JSON_STRING));

	return text && *text ? text : NULL;
}

json_int_t take_int(struct source *source, const json_t *object, const char *key, json_int_t fallback)
{
	const json_t *value = take_type(source, object, key, JSON_INTEGER);

	return value ? json_integer_value(value) : fallback;
}

int take_bool(struct source *source, const json_t *object, const char *key, int fallback)
{
	const json_t *value = source_peek(source, object, key);
	int truth = json_is_boolean(value) ? json_is_true(value) : -1;

	if (truth < 0 && !source->folds_case)
		truth = yaml_kubectl_truth(json_string_value(value));
	mark(source, !value || truth >= 0 ? find_key(source, object, key) : NULL, false);
	return truth < 0 ? fallback : truth;
}

json_t *take_object(struct source *source, const json_t *object, const char *key)
{
	return take_type(source, object, key, JSON_OBJECT);
}

json_t *take_list(struct source *source, const json_t *object, const char *key)
{
	return take_type(source, object, key, JSON_ARRAY);
}

void take_ignored(struct source *source, const json_t *object, const char *keys)
{
	AUTO_FREE char *copy = xstrdup(keys);

	for (char *rest = copy, *key; (key = strsep(&rest, " "));)
		take_whole(source, object, key);
}

void take_rest(struct source *source, const json_t *object)
{
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)object, key, value)
		mark(source, key, true);
}

json_t *source_copy(struct source *source)
{
	take_rest(source, source->value);
	return yaml_as_kubectl(source->value, source->places);
}

struct source *source_derive(struct source *source, const char *what, json_t *value)
{
	struct source *inner = xcalloc(1, sizeof(*inner));

	source_worsen(source, OUTCOME_CARRIED);
	*inner = *source;
	inner->value = value;
	inner->title = xstrdup(source->title);
	if (what)
		text_append(&inner->title, ": ", "%s", what);
	inner->places = NULL;
	inner->folds_case = true;
	inner->taken = NULL;
	inner->outer = source;
	inner->inner = NULL;
	inner->next_inner = source->inner;
	return source->inner = inner;
}

/* A value within a source, and the way to it. Each lives on the stack, and points to its parent. */
struct way {
	const json_t *value, *places;
	const struct way *parent;
	const char *key; /* NULL for an item of a list */
	size_t index;
};

static struct way way_to_member(const struct way *from, const char *key)
{
	return (struct way){ value_of(key), yaml_source_member(from->places, key), from, key, 0 };
}

static struct way way_to_item(const struct way *from, size_t i)
{
	return (struct way){ json_array_get(from->value, i), yaml_source_item(from->places, i), from, NULL,
			     i };
}

/* As "spec.links[0].name", which the caller frees; NULL for the root. */
static char *way_text(const struct way *way)
{
	char *text = way->parent ? way_text(way->parent) : NULL;

	if (way->key)
		text_append(&text, ".", "%.100s", way->key);
	else if (way->parent)
		text_append(&text, "", "[%zu]", way->index);
	return text;
}

/* Finds a member of the object, and gives its path and line. */
static bool locate(const struct way *at, const json_t *object, const char *key, char **ret, int *ret_line)
{
	struct way next;
	const char *each;
	json_t *value;

	if (at->value == object) {
		next = way_to_member(at, key);
		*ret = way_text(&next);
		*ret_line = yaml_source_line(next.places) ?: *ret_line;
		return true;
	}
	json_object_foreach((json_t *)at->value, each, value) {
		next = way_to_member(at, each);
		if (locate(&next, object, key, ret, ret_line))
			return true;
	}
	for (size_t i = 0; i < json_array_size(at->value); i++) {
		next = way_to_item(at, i);
		if (locate(&next, object, key, ret, ret_line))
			return true;
	}
	return false;
}

/* People's examples have commas before closing brackets. YAML allows those, and a key that is repeated. */
static json_t *read_loosely(const char *text)
{
	json_auto_t *documents = NULL;
	struct error ignored;

	if (yaml_parse_all("", text, strlen(text), false, &documents, &ignored) < 0 ||
	    json_array_size(documents) != 1)
		return NULL;

	json_t *value = json_array_get(json_array_get(documents, 0), 0);
	return json_is_object(value) || json_is_array(value) ? json_incref(value) : NULL;
}

struct source *take_json(struct source *source, const json_t *object, const char *key)
{
	const char *text = take_text(source, object, key);
	const struct way root = { source->value, source->places, NULL, NULL, 0 };
	AUTO_FREE char *path = NULL;
	json_error_t cause;

	if (text_is_blank(text))
		return NULL;

	json_t *strict = json_loads(text, JSON_REJECT_DUPLICATES, &cause);
	int line = source->line;
	locate(&root, object, find_key(source, object, key), &path, &line);

	struct source *inner = source_derive(source, path ?: key, strict ?: read_loosely(text));
	inner->line = line;
	if (!inner->value)
		source_left(inner, "broken JSON in its line %d: %s", cause.line, cause.text);
	else if (!strict)
		source_changed(inner, "read as it seems to be meant, despite its line %d: %s", cause.line,
			       cause.text);
	return inner->value ? inner : NULL;
}

static bool is_envelope(const struct source *source, const struct way *at)
{
	static const char *const keys[] = { "", "apiVersion", "kind", "metadata", "status" };

	return !source->folds_case && !at->parent->parent && text_position(at->key, keys, ARRAY_SIZE(keys));
}

static void name_unread(struct source *source, const struct way *at, bool whole)
{
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)at->value, key, value) {
		const struct way member = way_to_member(at, key);
		const struct taken_key *taken = find_mark(source, key);
		bool read = whole || taken || is_envelope(source, &member);
		int earlier = yaml_source_earlier_line(member.places), line = yaml_source_line(member.places);
		AUTO_FREE char *path = earlier || !read ? way_text(&member) : NULL;

		if (earlier)
			source_note_at(source, line, NOTE_CHANGED,
				       "%s is in line %d too; the last counts, as for kubectl", path,
				       earlier);
		if (read)
			name_unread(source, &member,
				    whole || !taken || taken->whole || is_envelope(source, &member));
		else
			source_note_at(source, line, NOTE_LEFT, "%s is not carried over", path);
	}
	for (size_t i = 0; i < json_array_size(at->value); i++) {
		const struct way item = way_to_item(at, i);

		name_unread(source, &item, whole);
	}
}

void source_name_unread(struct source *source)
{
	const struct way root = { source->value, source->places, NULL, NULL, 0 };

	if (source->outcome == OUTCOME_UNREAD || source->outcome == OUTCOME_LEFT)
		return;
	name_unread(source, &root, false);
	for (struct source *inner = source->inner; inner; inner = inner->next_inner)
		source_name_unread(inner);
}
