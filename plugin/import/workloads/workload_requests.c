/* Turns what a workload wants into requests: a class for each, and what the claim says itself.
 *
 * A workload never changes the node config. What a claim may not say, such as a MAC, goes into a class of its
 * own, so no group's `allow` is opened to other claims for its sake. */
#include <stdlib.h>

#include "base/path.h"
#include "base/text.h"
#include "plugin/config/nic_config.h"
#include "plugin/import/classes.h"
#include "plugin/import/devices/groups.h"
#include "plugin/import/workloads/workload.h"

static bool has_request(const struct workload *workload, const char *name)
{
	for (size_t i = 0; i < workload->request_count; i++)
		if (text_equal(workload->requests[i].name, name))
			return true;
	return false;
}

static char *label_of(const char *text)
{
	char *label = import_label(path_last(text));

	if (!*label)
		text_append(&label, "", "nic");
	return label;
}

static struct workload_request *add_request(struct workload *workload, const char *name, const char *about,
					    const char *class)
{
	AUTO_FREE char *stem = label_of(name);
	AUTO_FREE char *free_name = xstrdup(stem);
	size_t index = workload->request_count;

	if (index == WORKLOAD_REQUESTS_MAX) {
		source_refuse(workload->source, "it would have more than %d requests", WORKLOAD_REQUESTS_MAX);
		return NULL;
	}
	for (int number = 2; has_request(workload, free_name); number++) {
		free(free_name);
		free_name = xasprintf("%s-%d", stem, number);
	}
	workload->requests[workload->request_count++] = (struct workload_request){
		.name = TAKE(free_name),
		.about = label_of(about),
		.class = class,
		.config = json_object(),
		.count = 1,
		.claim = REQUEST_BIT(index),
	};
	return &workload->requests[index];
}

/* Each setting that wanted has and base has not, or has otherwise. */
static json_t *difference(const json_t *base, json_t *wanted)
{
	json_t *fields = json_object(), *section, *value;
	const char *name, *key;

	json_object_foreach(wanted, name, section)
		json_object_foreach(section, key, value)
			if (!json_equal(value, json_object_get(json_object_get(base, name), key)))
				json_object_set(json_ensure_object(fields, name), key, value);
	return fields;
}

/* Asks the daemon's own rules, for a group that allows nothing. */
static bool claim_can_say(const struct network *network, json_t *fields, json_t *wanted)
{
	json_auto_t *class = json_pack("[O]", network->config);
	json_auto_t *claim = json_pack("[o]", import_new_config(json_incref(fields)));
	json_auto_t *whole = json_pack("[O]", wanted);
	json_auto_t *result = NULL, *resolved = NULL;
	struct nic_config_sources sources = {
		.class_config = class,
		.claim_config = claim,
		.shared = json_at(network->config, "interface.child") != NULL,
	};
	struct error ignored;

	return nic_config_resolve(&sources, &result, &ignored) == 0 &&
	       nic_config_resolve(&(struct nic_config_sources){ .class_config = whole }, &resolved,
				  &ignored) == 0 &&
	       json_equal(result, resolved);
}

static const char *class_for(struct workload *workload, const struct attachment *attachment)
{
	struct import *import = workload->source->import;
	const struct network *network = attachment->network;
	json_auto_t *content = json_pack("[sO]", network->class, attachment->wanted);
	AUTO_FREE char *about = label_of(network->name);
	AUTO_FREE char *stem = name_by_content(about, content);
	AUTO_FREE char *namespace = label_of(network->namespace);
	AUTO_FREE char *name = xasprintf("%s.%s", stem, namespace);
	struct error err;

	if (!import_find_class(import, name) &&
	    network_add_class(network, name, attachment->wanted, &err) < 0) {
		source_refuse(workload->source, "%s cannot be set up: %s", attachment->interface, err.text);
		return NULL;
	}
	source_changed(workload->source, "%s has the class %s, for settings that a claim may not choose",
		       attachment->interface, name);
	return import_find_class(import, name)->name;
}

struct workload_request *request_for_attachment(struct workload *workload,
						const struct attachment *attachment)
{
	const struct network *network = attachment->network;
	json_auto_t *fields = difference(network->config, attachment->wanted);
	const char *class = network->class;

	if (!json_equal(network->config, attachment->wanted) &&
	    !claim_can_say(network, fields, attachment->wanted)) {
		class = class_for(workload, attachment);
		json_object_clear(fields);
	}

	const struct attachment *whole = attachment->bond ?: attachment;
	struct workload_request *request =
		class ? add_request(workload, attachment->interface, whole->name, class) : NULL;
	if (!request)
		return NULL;
	json_object_update(request->config, fields);
	request->attachment = attachment;
	request->count = (int)json_array_size(network->links) ?: 1; /* a bond of the host's links */
	request->list = network_resource(network);
	if (request->list && !import_find_resource(workload->source->import, request->list))
		source_advise(workload->source,
			      "do not apply it yet: it stays pending until a group has the resourceName %s",
			      request->list);
	return request;
}

/* The resource's own class waits for Multus to move the link. */
static const char *class_without_network(struct source *source, const char *name)
{
	const struct import_resource *resource = import_find_resource(source->import, name);
	enum resource_driver driver = resource ? resource->driver : RESOURCE_EITHER;
	json_auto_t *config =
		import_new_config(json_pack("{ss so*}", "attach", driver == RESOURCE_VFIO ? "vfio" : "none",
					    "keepVfio", driver == RESOURCE_EITHER ? json_true() : NULL));
	json_auto_t *content = json_string(name);
	AUTO_FREE char *label = label_of(name);
	AUTO_FREE char *unknown = name_by_content(label, content);
	AUTO_FREE char *class = xasprintf("device.only.%s", resource ? resource->class : unknown);
	struct error err;

	if (!import_find_class(source->import, class) &&
	    import_add_class(source->import, class, name, config, &err) < 0) {
		source_refuse(source, "%.253s can have no class: %s", name, err.text);
		return NULL;
	}
	return import_find_class(source->import, class)->name;
}

struct workload_request *request_for_devices(struct workload *workload, const char *resource, int count)
{
	const char *class = class_without_network(workload->source, resource);
	struct workload_request *request = class ? add_request(workload, "device", resource, class) : NULL;

	if (request) {
		request->count = count;
		request->list = resource;
	}
	return request;
}

/* The pool's group is bundled, so one share gives all its NICs. */
struct workload_request *request_for_shared_pool(struct workload *workload, const char *name)
{
	return add_request(workload, "rdma", name,
			   import_find_resource(workload->source->import, name)->class);
}

void requests_join(struct workload *workload, request_set requests)
{
	request_set all = 0;

	for (size_t i = 0; i < workload->request_count; i++)
		all |= requests & REQUEST_BIT(i) ? workload->requests[i].claim : 0;
	for (size_t i = 0; i < workload->request_count; i++)
		if (all & REQUEST_BIT(i))
			workload->requests[i].claim = all;
}

void request_unlist(struct workload_request *request)
{
	json_object_set_new(request->config, "env", json_array());
	request->list = NULL;
}
