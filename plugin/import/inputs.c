/* From files to sources: documents, and the items of lists. */
#include <inttypes.h>
#include <string.h>

#include "base/text.h"
#include "plugin/config/yaml.h"
#include "plugin/import/source.h"

/* Whether an equal object came before, as happens when dumps overlap. */
static bool is_repeat(struct string_set *seen, json_t *object)
{
	AUTO_FREE char *text = json_canonical(object);
	AUTO_FREE char *hash = xasprintf("%" PRIx64, text_hash(text));
	struct string_member *member = string_set_add(seen, hash);

	if (json_equal(member->value, object))
		return true;
	member->value = object;
	return false;
}

/* The API server names the kind only on the list, as in PodList. */
static void inherit_kind(json_t *item, const json_t *list)
{
	const char *kind = json_text_at(list, "kind") ?: "";

	if (strlen(kind) <= strlen("List") || json_at(item, "kind"))
		return;
	json_object_set_new(item, "kind", json_stringn(kind, strlen(kind) - strlen("List")));
	json_object_set(item, "apiVersion", json_at(list, "apiVersion"));
}

static void add_document(struct import *import, struct string_set *seen, const char *file, json_t *document,
			 const json_t *places)
{
	bool is_list = text_ends_with(json_text_at(document, "kind") ?: "", "List") &&
		       json_object_get(document, "items");
	const json_t *items = is_list ? json_at(document, "items") : document;

	if (!json_is_array(items) && items) {
		if (!is_repeat(seen, document))
			*APPEND(import->sources, import->source_count) =
				source_new(import, file, document, places);
		return;
	}
	if (is_list)
		places = yaml_source_member(places, "items");
	for (size_t i = 0; i < json_array_size(items); i++) {
		inherit_kind(json_array_get(items, i), document);
		add_document(import, seen, file, json_array_get(items, i), yaml_source_item(places, i));
	}
}

/* What Helm prints before a chart's objects, if it has pulled the chart or makes a dry run. */
static bool is_helm_heading(const json_t *document)
{
	return !json_at(document, "kind") && (json_at(document, "Pulled") || json_at(document, "REVISION"));
}

/* Two objects that were appended to one file read as one, in which the second's keys replace the first's. */
static int check_single(const char *file, const json_t *places, struct error *err)
{
	static const char *const keys[] = { "items", "kind", "resourceList", "configList" };

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const json_t *member = yaml_source_member(places, keys[i]);

		if (yaml_source_earlier_line(member))
			return error_set(
				err, -EBADMSG,
				"%s:%d: %s is in line %d too; put a line with --- between two objects", file,
				yaml_source_line(member), keys[i], yaml_source_earlier_line(member));
	}
	return 0;
}

int import_read_inputs(struct import *import, char *const *paths, struct error *err)
{
	AUTO(string_set_clear) struct string_set seen = { 0 };

	for (; *paths; paths++) {
		const char *path = text_equal(*paths, "-") ? "/dev/stdin" : *paths;
		json_auto_t *documents = NULL;
		AUTO_FREE char *text = NULL;
		json_t *pair;
		size_t size = 0, i;
		int rc = file_read(path, YAML_STREAM_MAX_BYTES, &text, &size, err);

		rc = rc ?: yaml_parse_all(path, text, size, true, &documents, err);
		if (rc < 0)
			return rc;
		json_array_foreach(documents, i, pair) {
			rc = check_single(path, json_array_get(pair, 1), err);
			if (rc < 0)
				return rc;
			if (!is_helm_heading(json_array_get(pair, 0)))
				add_document(import, &seen, path, json_array_get(pair, 0),
					     json_array_get(pair, 1));
		}
	}
	return 0;
}
