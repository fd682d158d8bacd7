#include "plugin/fleet/published.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/log.h"
#include "base/text.h"
#include "plugin/apiserver/slice.h"

#define SLOT_MARK "-share-"
/* A slice of 64 devices has about 80 kB. One of 1.30 has all of a node's, and a reply may have 64 MiB. */
#define PAGE_SLICES 100
#define PAGE_WHOLE_NODES 20

struct slice_walk {
	const struct fleet *fleet;
	const struct slice_visitor *visitor;
	struct string_set generations; /* the newest of each pool */
};

/* "speed-mbps" becomes "speedMbps". */
static char *camel_case(const char *spelled)
{
	char *name = xstrdup(spelled), *end = name;

	for (const char *at = spelled; *at; at++) {
		bool word_follows = *at == '-' && at[1];

		at += word_follows;
		*end++ = (char)(word_follows ? toupper((unsigned char)*at) : *at);
	}
	*end = '\0';
	return name;
}

static json_t *device_of_instance(const json_t *instance)
{
	json_t *attributes = json_object(), *attribute;
	size_t i;

	json_array_foreach(json_at(instance, "attributes"), i, attribute) {
		AUTO_FREE char *name = camel_case(json_text_at(attribute, "name") ?: "");
		json_t *value = json_copy(attribute);

		json_object_del(value, "name");
		json_object_set_new(attributes, name, value);
	}
	return json_pack("{ss so}", "name", json_text_at(instance, "name") ?: "", "attributes", attributes);
}

static json_t *devices_of(const json_t *object, const struct resource_version *version)
{
	json_t *devices =
		json_at(object, version->kubelet_publishes ? "namedResources.instances" : "spec.devices");
	json_t *device;
	size_t i;

	if (!devices || (!version->basic && !version->kubelet_publishes))
		return json_incref(devices);

	json_t *converted = json_array();
	json_array_foreach(devices, i, device) {
		json_t *flat = version->basic ? json_copy(json_at(device, "basic")) ?: json_object()
					      : device_of_instance(device);

		json_object_set(flat, "name", json_at(device, "name"));
		json_array_append_new(converted, flat);
	}
	return converted;
}

/* Compares a slice's generation with the newest that its pool has shown: -1, 0 or 1. */
static int note_generation(struct slice_walk *walk, const struct published_slice *slice)
{
	AUTO_FREE char *key = xasprintf("%s/%s", slice->driver, slice->pool);
	struct string_member *pool = string_set_add(&walk->generations, key);
	int64_t *newest = pool->value;
	int order = newest ? (slice->generation > *newest) - (slice->generation < *newest) : 0;

	if (!newest)
		pool->value = newest = xcalloc(1, sizeof(*newest));
	if (order >= 0)
		*newest = slice->generation;
	return order;
}

static void hand_over(void *context, const json_t *object)
{
	struct slice_walk *walk = context;
	const char *node = json_text_at(object, "spec.nodeName") ?: json_text_at(object, "nodeName");
	const char *driver = json_text_at(object, "spec.driver") ?: json_text_at(object, "driverName");
	AUTO(node_report_clear) struct node_report report = { 0 };
	struct published_slice slice = { .driver = driver,
					 .node = node,
					 .pool = json_text_at(object, "spec.pool.name") ?: node,
					 .generation = json_int_at(object, "spec.pool.generation", 0),
					 .slice_count =
						 json_int_at(object, "spec.pool.resourceSliceCount", 0),
					 .report = &report,
					 .object = object };
	bool ours = node && text_equal(driver, walk->fleet->driver);
	bool wanted = ours || (walk->visitor->every_driver && driver && slice.pool &&
			       !text_equal(driver, walk->fleet->driver));
	int order = wanted ? note_generation(walk, &slice) : -1;
	struct error err;

	if (order < 0)
		return;

	if (ours && node_report_read(slice_report(object), &report, &err) < 0)
		log_warn("the report of node %s is left out: %s", node, err.text);

	json_auto_t *devices = devices_of(object, walk->fleet->version);
	slice.devices = devices;
	walk->visitor->visit(walk->visitor->context, &slice, order > 0);
}

int fleet_slices(struct fleet *fleet, const struct slice_visitor *visitor, struct error *err)
{
	bool named = fleet->version->kubelet_publishes;
	AUTO_FREE char *fields = NULL;
	struct slice_walk walk = { fleet, visitor, { 0 } };

	if (!visitor->every_driver)
		text_append(&fields, ",", "%s=%s", named ? "driverName" : "spec.driver", fleet->driver);
	if (visitor->node)
		text_append(&fields, ",", "%s=%s", named ? "nodeName" : "spec.nodeName", visitor->node);

	const struct fleet_query query = { RESOURCE_GROUP, "resourceslices", .fields = fields,
					   .keys = visitor->keys,
					   .page_items = named ? PAGE_WHOLE_NODES : PAGE_SLICES };
	int rc = fleet_list(fleet, &query, hand_over, &walk, err);

	string_set_free_values(&walk.generations);
	return rc;
}

static const json_t *value_of(const json_t *device, const char *attribute, const char *type)
{
	return json_object_get(json_object_get(json_object_get(device, "attributes"), attribute), type);
}

const char *published_string(const json_t *device, const char *attribute)
{
	return json_string_value(value_of(device, attribute, "string"));
}

int64_t published_int(const json_t *device, const char *attribute, int64_t fallback)
{
	const json_t *value = value_of(device, attribute, "int");

	return json_is_integer(value) ? json_integer_value(value) : fallback;
}

bool published_true(const json_t *device, const char *attribute)
{
	return json_is_true(value_of(device, attribute, "bool"));
}

size_t published_nic_length(const char *name)
{
	size_t length = strlen(name), end = length, mark = strlen(SLOT_MARK);

	while (end > 0 && isdigit((unsigned char)name[end - 1]))
		end--;
	return end < length && end > mark && !memcmp(name + end - mark, SLOT_MARK, mark) ? end - mark
											 : length;
}
