#include "plugin/import/devices/groups.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "base/text.h"
#include "plugin/import/classes.h"

json_t *import_add_group(struct source *source, const char *about, json_t *fields)
{
	struct import *import = source->import;
	AUTO_FREE char *stem = import_label(path_last(about));
	json_auto_t *group = json_pack("{ss}", "name", stem);
	struct error err;

	json_object_update_new(group, fields);
	if (json_array_size(import->groups) == GROUPS_MAX) {
		source_left(source, "%s: not imported, since a node config holds %d groups", about,
			    GROUPS_MAX);
		return NULL;
	}
	for (int number = 2; string_set_has(&import->group_names, json_text_at(group, "name")); number++)
		json_object_set_new(group, "name", json_sprintf("%s-%d", stem, number));
	if (import_check_entry("groups", group, &err) < 0) {
		source_left(source, "%s: not imported, since %s", about, err.text);
		return NULL;
	}
	string_set_add(&import->group_names, json_text_at(group, "name"));
	json_array_append(import->groups, group);
	return group;
}

void import_move_last_group(struct import *import, size_t position)
{
	size_t count = json_array_size(import->groups);

	json_array_insert(import->groups, position, json_array_get(import->groups, count - 1));
	json_array_remove(import->groups, count);
}

/* intel.com/sriov_a is the class sriov-a.intel.com. */
static char *free_class_name(const struct import *import, const char *resource)
{
	AUTO_FREE char *label = import_label(path_last(resource));
	int domain = (int)strcspn(resource, "/");
	char *name = xasprintf("%s.%.*s", label, domain, resource);

	for (int number = 2; import_find_class(import, name); number++) {
		free(name);
		name = xasprintf("%s-%d.%.*s", label, number, domain, resource);
	}
	return name;
}

static struct import_resource *new_resource(struct source *source, const char *name,
					    enum resource_driver driver)
{
	struct string_member *member = string_set_add(&source->import->resources, name);
	struct import_resource *resource = member->value = xcalloc(1, sizeof(*resource));
	struct error err;

	*resource = (struct import_resource){ .name = member->text,
					      .class = free_class_name(source->import, name),
					      .groups = json_array(),
					      .driver = driver };
	if (import_add_class(source->import, resource->class, name, NULL, &err) < 0)
		source_left(source, "%s has no class, since %s", name, err.text);
	return resource;
}

struct import_resource *import_add_to_resource(struct source *source, const char *name, json_t *fields,
					       enum resource_driver driver)
{
	json_set_text(fields, "resourceName", name);

	json_t *group = import_add_group(source, name, fields);
	if (!group)
		return NULL;

	struct import_resource *resource =
		import_find_resource(source->import, name) ?: new_resource(source, name, driver);
	json_array_append(resource->groups, group);
	if (resource->driver != driver)
		resource->driver = RESOURCE_EITHER;
	resource->rdma |= json_true_at(group, "defaults.rdma.umad");
	resource->vhost_net |= json_true_at(group, "defaults.vhostNet");
	resource->shared |= json_at(group, "share") != NULL;
	return resource;
}

struct import_resource *import_find_resource(const struct import *import, const char *name)
{
	if (!name)
		return NULL;
	return string_set_value(&import->resources, name)
		       ?: string_set_value(&import->resource_aliases, name);
}

const char *import_resource_name(const struct import *import, const char *name)
{
	const struct import_resource *resource = import_find_resource(import, name);

	return resource ? resource->name : name;
}

void import_alias_resource(struct import *import, const char *alias, struct import_resource *resource)
{
	string_set_add(&import->resource_aliases, alias)->value = resource;
}

void import_reserve(struct import_resource *resource)
{
	json_t *group;
	size_t i;

	json_array_foreach(resource ? resource->groups : NULL, i, group) {
		json_object_set_new(group, "reserved", json_true());
		json_object_set_new(json_ensure_object(group, "allow"), "attach", json_false());
	}
}

char *import_operator_resource(const struct import *import, const char *name)
{
	return xasprintf("%s/%s", import->operator_prefix, name);
}

json_t *import_plugin_defaults(bool rdma, bool vhost_net)
{
	return json_pack("{ss s[s] so so*}", "attach", "cni", "env", "pcidevice", "rdma",
			 rdma ? json_pack("{sb sb}", "umad", true, "issm", true)
			      : json_pack("{sb}", "verbs", false),
			 "vhostNet", vhost_net ? json_true() : NULL);
}

void import_park(struct source *source, const char *resource, json_t *fields, const char *why,
		 const char *remedy)
{
	json_object_update_new(fields,
			       json_pack("{s[s] sb}", "namespaces", "not-imported", "reserved", true));

	const json_t *group = import_add_group(source, resource, fields);
	if (group)
		source_left(
			source,
			"%s: %s. Group %s keeps the devices that it may have meant from later groups, and "
			"no pod can have them; %s",
			resource, why, json_text_at(group, "name"), remedy);
}

void import_clear_resources(struct import *import)
{
	STRING_SET_FOREACH(member, &import->resources) {
		struct import_resource *resource = member->value;

		free(resource->class);
		json_decref(resource->groups);
	}
	string_set_free_values(&import->resources);
	string_set_clear(&import->resource_aliases);
}
