#include "plugin/import/groups.h"

#include <string.h>

#include "base/text.h"
#include "plugin/import/classes.h"

char *import_resource_name(struct source *source, const json_t *pool, const char *fallback)
{
	const char *prefix =
		take_text(source, pool, "resourcePrefix") ?: source->import->options->resource_prefix;

	return xasprintf("%s/%s", prefix ?: fallback, take_text(source, pool, "resourceName") ?: "");
}

/* Takes over fields. Returns the group, borrowed, or NULL after a note. */
static json_t *add_group(struct source *source, const char *resource, json_t *fields)
{
	struct import *import = source->import;
	AUTO_FREE char *stem = import_label(strrchr(resource, '/') + 1);
	json_auto_t *group = json_pack("{ss}", "name", stem);
	struct error err;

	for (int number = 2; string_set_has(&import->group_names, json_text_at(group, "name")); number++)
		json_object_set_new(group, "name", json_sprintf("%s-%d", stem, number));
	json_object_update_new(group, fields);
	if (import_check_entry("groups", group, &err) < 0) {
		source_left(source, "%s: not imported, since %s", resource, err.text);
		return NULL;
	}
	string_set_add(&import->group_names, json_text_at(group, "name"));
	json_array_append(import->groups, group);
	return group;
}

/* intel.com/sriov_a is the class sriov-a.intel.com. */
static void add_resource_class(struct source *source, const char *resource)
{
	const char *slash = strrchr(resource, '/');
	AUTO_FREE char *label = import_label(slash + 1);
	struct error err;

	for (int number = 1;; number++) {
		AUTO_FREE char *suffix = number > 1 ? xasprintf("-%d", number) : NULL;
		AUTO_FREE char *name =
			xasprintf("%s%s.%.*s", label, suffix ?: "", (int)(slash - resource), resource);
		const struct import_class *class = import_find_class(source->import, name);

		if (!class && import_add_class(source->import, name, resource, NULL, &err) < 0)
			source_left(source, "%s has no class, since %s", resource, err.text);
		if (!class || text_equal(class->resource, resource))
			return;
	}
}

bool import_add_group(struct source *source, const char *resource, json_t *fields)
{
	json_set_text(fields, "resourceName", resource);
	if (!add_group(source, resource, fields))
		return false;
	add_resource_class(source, resource);
	return true;
}

json_t *import_multus_fields(json_t *select, bool vhost_net)
{
	return json_pack("{sO s{ss s[s] so*}}", "select", select, "defaults", "attach", "cni", "env",
			 "pcidevice", "vhostNet", vhost_net ? json_true() : NULL);
}

void import_park(struct source *source, const char *resource, json_t *fields)
{
	json_object_set_new(fields, "namespaces", json_pack("[s]", "not-imported"));

	const json_t *group = add_group(source, resource, fields);
	if (group)
		source_left(source,
			    "%s: group %s keeps the devices that it may have meant from later groups, and no "
			    "pod can have them; narrow its selector by hand",
			    resource, json_text_at(group, "name"));
}

bool import_has_resource(const struct import *import, const char *resource)
{
	for (size_t i = 0; i < json_array_size(import->groups); i++) {
		if (text_equal(json_text_at(json_array_get(import->groups, i), "resourceName"), resource))
			return true;
	}
	return false;
}
