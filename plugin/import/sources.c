#include "plugin/import/sources.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

#define LABEL_MAX 48 /* leaves room for a suffix */

void import_note(struct import *import, const char *about, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	AUTO_FREE char *words = xvasprintf(format, args);
	va_end(args);

	AUTO_FREE char *line = text_sanitize(xasprintf("%s: %s", about, words));
	for (size_t i = 0; i < import->note_count; i++) {
		if (text_equal(import->notes[i], line))
			return;
	}
	*APPEND(import->notes, import->note_count) = TAKE(line);
}

void import_note_others(struct import *import, const char *about, const json_t *object, const char *known)
{
	const char *key;
	json_t *value;

	json_object_foreach((json_t *)object, key, value) {
		AUTO_FREE char *word = xasprintf(" %s ", key);
		bool unset = json_is_null(value) || json_is_false(value) ||
			     text_equal(json_string_value(value), "");

		if (!unset && !strcasestr(known, word))
			import_note(import, about, "%s is not carried over", key);
	}
}

json_t *import_member(const json_t *object, const char *key)
{
	const char *name;
	json_t *value, *found = NULL;

	json_object_foreach((json_t *)object, name, value) {
		if (strcasecmp(name, key) == 0)
			found = json_is_null(value) ? NULL : value;
	}
	return found;
}

const char *import_text(const json_t *object, const char *key)
{
	const char *text = json_string_value(import_member(object, key));

	return text && *text ? text : NULL;
}

char *import_resource_name(const struct import *import, const json_t *pool, const char *fallback)
{
	const char *prefix = import_text(pool, "resourcePrefix") ?: import->options->resource_prefix;

	return xasprintf("%s/%s", prefix ?: fallback, import_text(pool, "resourceName") ?: "");
}

char *import_label(const char *text)
{
	char *label = xstrndup(text, LABEL_MAX);

	for (char *at = label; *at; at++)
		*at = isalnum((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '-';
	for (size_t end = strlen(label); end > 0 && label[end - 1] == '-'; end--)
		label[end - 1] = '\0';

	size_t dashes = strspn(label, "-");
	memmove(label, label + dashes, strlen(label + dashes) + 1);
	return label;
}

static bool has_group(const struct import *import, const char *name)
{
	for (size_t i = 0; i < json_array_size(import->groups); i++) {
		if (text_equal(json_text_at(json_array_get(import->groups, i), "name"), name))
			return true;
	}
	return false;
}

static json_t *add_group(struct import *import, const char *resource, json_t *select)
{
	AUTO_FREE char *stem = import_label(strrchr(resource, '/') + 1);
	json_auto_t *name = json_string(stem);

	for (int number = 2; has_group(import, json_string_value(name)); number++) {
		json_decref(name);
		name = json_sprintf("%s-%d", stem, number);
	}

	json_t *group = json_pack("{sO so}", "name", name, "select", select);
	json_array_append_new(import->groups, group);
	return group;
}

const struct import_class *import_find_class(const struct import *import, const char *name)
{
	for (size_t i = 0; i < import->class_count; i++) {
		if (text_equal(import->classes[i].name, name))
			return &import->classes[i];
	}
	return NULL;
}

void import_add_class(struct import *import, const char *name, const char *resource, json_t *config)
{
	*APPEND(import->classes, import->class_count) =
		(struct import_class){ xstrdup(name), xstrdup(resource), config };
}

/* intel.com/sriov_a is the class sriov-a.intel.com. */
static void add_resource_class(struct import *import, const char *resource)
{
	const char *slash = strrchr(resource, '/');
	AUTO_FREE char *label = import_label(slash + 1);

	for (int number = 1;; number++) {
		AUTO_FREE char *suffix = number > 1 ? xasprintf("-%d", number) : NULL;
		AUTO_FREE char *name =
			xasprintf("%s%s.%.*s", label, suffix ?: "", (int)(slash - resource), resource);
		const struct import_class *class = import_find_class(import, name);

		if (!class)
			import_add_class(import, name, resource, NULL);
		if (!class || text_equal(class->resource, resource))
			return;
	}
}

json_t *import_add_group(struct import *import, const char *resource, json_t *select)
{
	json_t *group = add_group(import, resource, select);

	json_set_text(group, "resourceName", resource);
	add_resource_class(import, resource);
	return group;
}

json_t *import_add_multus_group(struct import *import, const char *resource, json_t *select, bool vhost_net)
{
	json_t *group = import_add_group(import, resource, select);

	json_object_set_new(group, "defaults",
			    json_pack("{ss s[s] so*}", "attach", "cni", "env", "pcidevice", "vhostNet",
				      vhost_net ? json_true() : NULL));
	return group;
}

void import_park(struct import *import, const char *resource, json_t *select)
{
	json_t *group = add_group(import, resource, select);

	json_object_set_new(group, "namespaces", json_pack("[s]", "not-imported"));
	import_note(
		import, resource,
		"group %s keeps the devices that it may have meant from later groups, and no pod can have "
		"them; narrow its selector by hand",
		json_text_at(group, "name"));
}
