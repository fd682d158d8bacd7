#include "plugin/model/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/string_set.h"
#include "base/text.h"

#define ATTRIBUTE_TEXT_MAX 64

struct device *device_new(const char *name, const char *id)
{
	struct device *device = xcalloc(1, sizeof(*device));

	device->references = 1;
	device->name = xstrdup(name);
	device->id = xstrdup(id);
	device->facts.numa_node = -1;
	return device;
}

static size_t known_count(const struct device *device)
{
	return device->attribute_count + device->unpublished_count;
}

/* An array that APPEND can grow, with a block for each string. */
static struct attribute *copy_attributes(const struct device *device)
{
	struct attribute *copy = NULL;

	for (size_t i = 0, count = 0; i < known_count(device); i++) {
		struct attribute *attribute = APPEND(copy, count);

		*attribute = device->attributes[i];
		if (attribute->type == ATTRIBUTE_STRING)
			attribute->string = xstrdup(attribute->string);
	}
	return copy;
}

static void free_attributes(struct device *device)
{
	for (size_t i = 0; !device->compact && i < known_count(device); i++) {
		if (device->attributes[i].type == ATTRIBUTE_STRING)
			free(device->attributes[i].string);
	}
	free(device->attributes);
}

static void replace_attributes(struct device *device, struct attribute *attributes, bool compact)
{
	free_attributes(device);
	device->attributes = attributes;
	device->compact = compact;
}

/* A block of the heap for each short string would cost three times what they hold. */
void device_compact(struct device *device)
{
	size_t count = known_count(device), size = count * sizeof(struct attribute);

	for (size_t i = 0; i < count; i++) {
		if (device->attributes[i].type == ATTRIBUTE_STRING)
			size += strlen(device->attributes[i].string) + 1;
	}

	struct attribute *block = xcalloc(1, size);
	char *next = (char *)(block + count);

	for (size_t i = 0; i < count; i++) {
		block[i] = device->attributes[i];
		if (block[i].type == ATTRIBUTE_STRING) {
			block[i].string = next;
			next = stpcpy(next, device->attributes[i].string) + 1;
		}
	}
	replace_attributes(device, block, true);
}

struct device *device_copy(const struct device *device)
{
	struct device *copy = device_new(device->name, device->id);

	copy->attributes = copy_attributes(device);
	copy->attribute_count = device->attribute_count;
	copy->unpublished_count = device->unpublished_count;
	for (size_t i = 0; i < device->held_slot_count; i++)
		*APPEND(copy->held_slots, copy->held_slot_count) = device->held_slots[i];
	copy->facts = device->facts;
	copy->group = xstrdup(device->group);
	copy->withheld = xstrdup(device->withheld);
	copy->unhealthy = xstrdup(device->unhealthy);
	copy->contested = xstrdup(device->contested);
	copy->misfit = xstrdup(device->misfit);
	copy->evicts = device->evicts;
	copy->cordoned = device->cordoned;
	copy->held = device->held;
	copy->holders = device->holders;
	copy->retired = device->retired;
	copy->share_claims = device->share_claims;
	copy->bandwidth_mbps = device->bandwidth_mbps;
	copy->uplink = xstrdup(device->uplink);
	copy->uplink_mbps = device->uplink_mbps;
	return copy;
}

struct device *device_ref(struct device *device)
{
	device->references++;
	return device;
}

void device_unref(struct device *device)
{
	if (!device || --device->references > 0)
		return;
	free_attributes(device);
	free(device->name);
	free(device->id);
	free(device->group);
	free(device->withheld);
	free(device->unhealthy);
	free(device->contested);
	free(device->misfit);
	free(device->held_slots);
	free(device->uplink);
	free(device);
}

static bool attribute_equal(const struct attribute *a, const struct attribute *b)
{
	if (a->name != b->name || a->type != b->type)
		return false;
	if (a->type == ATTRIBUTE_STRING)
		return text_equal(a->string, b->string);
	return a->type == ATTRIBUTE_INT ? a->number == b->number : a->flag == b->flag;
}

bool device_equal(const struct device *a, const struct device *b)
{
	if (a == b)
		return true;
	if (a->attribute_count != b->attribute_count || a->unpublished_count != b->unpublished_count ||
	    a->held_slot_count != b->held_slot_count)
		return false;
	for (size_t i = 0; i < known_count(a); i++) {
		if (!attribute_equal(&a->attributes[i], &b->attributes[i]))
			return false;
	}
	for (size_t i = 0; i < a->held_slot_count; i++) {
		if (a->held_slots[i] != b->held_slots[i])
			return false;
	}
	return device_facts_equal(&a->facts, &b->facts) && text_equal(a->name, b->name) &&
	       text_equal(a->id, b->id) && text_equal(a->group, b->group) &&
	       text_equal(a->withheld, b->withheld) && text_equal(a->unhealthy, b->unhealthy) &&
	       text_equal(a->contested, b->contested) && text_equal(a->misfit, b->misfit) &&
	       a->evicts == b->evicts && a->cordoned == b->cordoned && a->held == b->held &&
	       a->holders == b->holders && a->retired == b->retired && a->share_claims == b->share_claims &&
	       a->bandwidth_mbps == b->bandwidth_mbps && text_equal(a->uplink, b->uplink) &&
	       a->uplink_mbps == b->uplink_mbps;
}

const struct attribute *device_known(const struct device *device, const char *name)
{
	for (size_t i = 0; i < known_count(device); i++) {
		if (text_equal(device->attributes[i].name, name))
			return &device->attributes[i];
	}
	return NULL;
}

const struct attribute *device_attribute(const struct device *device, const char *name)
{
	const struct attribute *attribute = device_known(device, name);

	return attribute && attribute < device->attributes + device->attribute_count ? attribute : NULL;
}

static const char *string_of(const struct attribute *attribute)
{
	return attribute && attribute->type == ATTRIBUTE_STRING ? attribute->string : NULL;
}

const char *device_string(const struct device *device, const char *name)
{
	return string_of(device_attribute(device, name));
}

const char *device_known_string(const struct device *device, const char *name)
{
	return string_of(device_known(device, name));
}

/* The attribute of that name, with its old value freed; or a new one at the end. */
static struct attribute *reset_attribute(struct device *device, const char *name, enum attribute_type type)
{
	if (device->compact)
		replace_attributes(device, copy_attributes(device), false);

	struct attribute *attribute = (struct attribute *)device_known(device, name);
	size_t count = known_count(device);

	if (!attribute) {
		attribute = APPEND(device->attributes, count);
		++*(device->unpublished_count ? &device->unpublished_count : &device->attribute_count);
	} else if (attribute->type == ATTRIBUTE_STRING) {
		free(attribute->string);
	}
	*attribute = (struct attribute){ .name = string_intern(name), .type = type };
	return attribute;
}

void device_set_string(struct device *device, const char *name, const char *value)
{
	if (!value || !*value || strlen(value) > ATTRIBUTE_TEXT_MAX)
		return;

	char *copy = text_sanitize(xstrdup(value)); /* first, since value may be the one replaced */
	reset_attribute(device, name, ATTRIBUTE_STRING)->string = copy;
}

void device_set_int(struct device *device, const char *name, int64_t value)
{
	reset_attribute(device, name, ATTRIBUTE_INT)->number = value;
}

void device_set_bool(struct device *device, const char *name, bool value)
{
	reset_attribute(device, name, ATTRIBUTE_BOOL)->flag = value;
}

void device_set_all(struct device *device, const json_t *attributes)
{
	const char *name;
	json_t *value;

	json_object_foreach((json_t *)attributes, name, value) {
		if (json_is_integer(value))
			device_set_int(device, name, json_integer_value(value));
		else if (json_is_boolean(value))
			device_set_bool(device, name, json_is_true(value));
		else
			device_set_string(device, name, json_string_value(value));
	}
}

void device_replace_string(struct device *device, const char *name, const char *value)
{
	if (!device_known_string(device, name))
		return;
	if (value && strlen(value) <= ATTRIBUTE_TEXT_MAX) {
		device_set_string(device, name, value);
		return;
	}

	struct attribute *attribute = reset_attribute(device, name, ATTRIBUTE_BOOL);
	size_t position = attribute - device->attributes;

	memmove(attribute, attribute + 1, (known_count(device) - position - 1) * sizeof(*attribute));
	--*(position < device->attribute_count ? &device->attribute_count : &device->unpublished_count);
}

void device_publish_first(struct device *device, size_t attribute_count)
{
	if (device->attribute_count > attribute_count) {
		device->unpublished_count += device->attribute_count - attribute_count;
		device->attribute_count = attribute_count;
	}
}

static json_t *attributes_json(const struct device *device, size_t first, size_t end)
{
	json_t *object = json_object();

	for (size_t i = first; i < end; i++) {
		const struct attribute *attribute = &device->attributes[i];

		if (attribute->type == ATTRIBUTE_STRING)
			json_set_text(object, attribute->name, attribute->string);
		else if (attribute->type == ATTRIBUTE_INT)
			json_object_set_new(object, attribute->name, json_integer(attribute->number));
		else
			json_object_set_new(object, attribute->name, json_boolean(attribute->flag));
	}
	return object;
}

json_t *device_attributes_json(const struct device *device)
{
	return attributes_json(device, 0, device->attribute_count);
}

json_t *device_to_json(const struct device *device)
{
	json_t *json =
		json_pack("{ss so ss* so so si sI ss* sI}", "name", device->name, "id", json_text(device->id),
			  "group", device->group, "facts", device_facts_to_json(&device->facts), "attributes",
			  device_attributes_json(device), "shareClaims", device->share_claims,
			  "bandwidthMbps", (json_int_t)device->bandwidth_mbps, "uplink", device->uplink,
			  "uplinkMbps", (json_int_t)device->uplink_mbps);

	if (device->unpublished_count)
		json_object_set_new(json, "unpublished",
				    attributes_json(device, device->attribute_count, known_count(device)));
	return json;
}

struct device *device_from_json(const json_t *json)
{
	const char *name = json_text_at(json, "name"), *id = json_text_at(json, "id");

	if (!name || !id || !text_is_dns_label(name))
		return NULL;

	struct device *device = device_new(name, id);

	device_set_all(device, json_at(json, "attributes"));

	size_t published = device->attribute_count;

	device_set_all(device, json_at(json, "unpublished"));
	device_publish_first(device, published);
	device_compact(device);
	device->facts = device_facts_from_json(json_at(json, "facts") ?: json_at(json, "attributes"));
	device->group = xstrdup(json_text_at(json, "group"));
	device->share_claims = (int)json_int_at(json, "shareClaims", 0);
	device->bandwidth_mbps = json_int_at(json, "bandwidthMbps", 0);
	device->uplink = xstrdup(json_text_at(json, "uplink"));
	device->uplink_mbps = json_int_at(json, "uplinkMbps", 0);
	return device;
}

static int compare_name(const void *name, const void *device)
{
	return strcmp(name, (*(struct device *const *)device)->name);
}

static int compare_devices(const void *a, const void *b)
{
	return compare_name((*(struct device *const *)a)->name, b);
}

struct device_list *device_list_new(struct device **devices, size_t count)
{
	struct device_list *list = xcalloc(1, sizeof(*list));

	if (count)
		qsort(devices, count, sizeof(*devices), compare_devices);
	list->references = 1;
	list->devices = devices;
	list->count = count;
	return list;
}

struct device_list *device_list_ref(struct device_list *list)
{
	list->references++;
	return list;
}

void device_list_unref(struct device_list *list)
{
	if (!list || --list->references > 0)
		return;
	for (size_t i = 0; i < list->count; i++)
		device_unref(list->devices[i]);
	free(list->devices);
	free(list->shortfalls);
	free(list);
}

struct device *device_list_find(const struct device_list *list, const char *name)
{
	struct device **found =
		list->count ? bsearch(name, list->devices, list->count, sizeof(*found), compare_name) : NULL;

	return found ? *found : NULL;
}

const struct shortfall *shortfall_find(const struct shortfall *all, size_t count, const char *group)
{
	for (size_t i = 0; i < count; i++) {
		if (text_equal(all[i].group, group))
			return &all[i];
	}
	return NULL;
}

bool device_lists_fall_short_alike(const struct device_list *a, const struct device_list *b)
{
	bool same = a->shortfall_count == b->shortfall_count;

	for (size_t i = 0; same && i < a->shortfall_count; i++) {
		const struct shortfall *one = &a->shortfalls[i], *other = &b->shortfalls[i];

		same = text_equal(one->group, other->group) && one->found == other->found &&
		       one->expected == other->expected;
	}
	return same;
}
