#include "plugin/cel/cel_value.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/quantity.h"
#include "base/text.h"

static void *keep(struct cel_run *run, void *memory, size_t size)
{
	run->cost += size / 16;
	return *APPEND(run->memory, run->memory_count) = memory;
}

struct cel_value cel_printf(struct cel_run *run, enum cel_type type, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	char *text = xvasprintf(format, args);
	va_end(args);
	return CEL_VALUE(type, .text = keep(run, text, strlen(text)));
}

struct cel_value *cel_items(struct cel_run *run, size_t count)
{
	return keep(run, xcalloc(count + 1, sizeof(struct cel_value)), count * sizeof(struct cel_value));
}

void cel_run_clear(struct cel_run *run)
{
	for (size_t i = 0; i < run->memory_count; i++)
		free(run->memory[i]);
	free(run->memory);
}

struct cel_value cel_quantity(struct cel_run *run, const char *text)
{
	struct cel_value value = { .type = CEL_QUANTITY };

	if (!quantity_parse(text, &value.quantity))
		return cel_printf(run, CEL_ERROR, "\"%s\" is not a quantity", text);
	return value;
}

struct cel_value cel_equal(struct cel_run *run, struct cel_value a, struct cel_value b)
{
	static const char plain[] = { CEL_BOOL, CEL_INT, CEL_STRING, CEL_LIST, 0 };

	if (a.type != b.type && strchr(plain, (int)a.type) && strchr(plain, (int)b.type))
		return CEL_BOOLEAN(false);
	if (a.type != b.type)
		return CEL_VALUE(CEL_UNSURE, .text = "a comparison of different types");
	if (a.type == CEL_BOOL || a.type == CEL_INT)
		return CEL_BOOLEAN(a.integer == b.integer);
	if (a.type == CEL_STRING)
		return CEL_BOOLEAN(text_equal(a.text, b.text));
	if (a.type != CEL_VERSION && a.type != CEL_QUANTITY)
		return CEL_VALUE(CEL_UNSURE, .text = "a comparison of lists, maps or optionals");

	struct cel_value order = cel_call(run, "compareTo", (struct cel_value[]){ a, b }, 2);

	return cel_is_trouble(order) ? order : CEL_BOOLEAN(order.integer == 0);
}

/* member is the one key of an attribute or a capacity in a slice. */
static struct cel_value from_member(struct cel_run *run, const char *member, const json_t *json)
{
	const char *text = json_string_value(json);

	if (json_is_boolean(json))
		return CEL_BOOLEAN(json_is_true(json));
	if (json_is_integer(json))
		return CEL_VALUE(CEL_INT, .integer = json_integer_value(json));
	if (text && text_equal(member, "value"))
		return cel_quantity(run, text);
	if (text)
		return CEL_VALUE(text_starts_with(member, "version") ? CEL_VERSION : CEL_STRING,
				 .text = text);
	if (!json_is_array(json))
		return CEL_VALUE(CEL_UNSURE, .text = "an attribute of a new type");

	struct cel_value *items = cel_items(run, json_array_size(json));

	for (size_t i = 0; i < json_array_size(json); i++)
		items[i] = from_member(run, member, json_array_get(json, i));
	return CEL_VALUE(CEL_LIST, .items = items, .count = json_array_size(json));
}

static struct cel_value from_entry(struct cel_run *run, json_t *entry)
{
	const char *member = json_object_get(entry, "value") ? "value" : NULL;

	if (json_is_string(entry))
		return cel_quantity(run, json_string_value(entry));
	member = member ?: json_object_iter_key(json_object_iter(entry));
	return from_member(run, member, member ? json_object_get(entry, member) : NULL);
}

static struct cel_value some(struct cel_run *run, struct cel_value value)
{
	struct cel_value *item = cel_items(run, 1);

	*item = value;
	return cel_is_trouble(value) ? value : CEL_VALUE(CEL_OPTIONAL, .items = item, .count = 1);
}

static struct cel_value device_field(struct cel_run *run, const char *name)
{
	if (text_equal(name, "driver"))
		return CEL_VALUE(CEL_STRING, .text = run->driver);
	if (text_equal(name, "attributes") || text_equal(name, "capacity"))
		return CEL_VALUE(CEL_DOMAINS, .json = json_object_get(run->device, name));
	if (text_equal(name, "allowMultipleAllocations"))
		return CEL_BOOLEAN(json_true_at(run->device, name));
	return cel_printf(run, CEL_UNSURE, "device.%s", name);
}

/* A name with no domain is in that of the driver. */
static json_t *named(struct cel_run *run, struct cel_value names, const char *name)
{
	json_t *entry = NULL;

	if (strchr(name, '/'))
		return NULL;
	if (text_equal(names.text, run->driver))
		entry = json_object_get(names.json, name);
	return entry
		       ?: json_object_get(names.json,
					  cel_printf(run, CEL_STRING, "%s/%s", names.text, name).text);
}

struct cel_value cel_find(struct cel_run *run, struct cel_value container, struct cel_value key)
{
	const struct cel_value none = { .type = CEL_OPTIONAL };

	if (container.type == CEL_LIST && key.type == CEL_INT)
		return (uint64_t)key.integer < container.count ? some(run, container.items[key.integer])
							       : none;
	if (container.type == CEL_DEVICE && key.type == CEL_STRING)
		return some(run, device_field(run, key.text));
	/* Kubernetes gives an empty map for a domain that the device does not use. */
	if (container.type == CEL_DOMAINS && key.type == CEL_STRING)
		return some(run, CEL_VALUE(CEL_NAMES, .json = container.json, .text = key.text));
	if (container.type != CEL_NAMES || key.type != CEL_STRING)
		return CEL_VALUE(CEL_UNSURE, .text = "a field or an index of such a value");

	json_t *entry = named(run, container, key.text);

	return entry ? some(run, from_entry(run, entry)) : none;
}
