#include "plugin/apiserver/node_report.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/string_set.h"
#include "base/text.h"
#include "plugin/apiserver/slice.h"

/* The API allows an object 256 KiB of annotations, and every scheduler is sent a copy. */
#define DEVICES_BYTES_MAX (128 << 10)
#define POOLS_BYTES_MAX (96 << 10)
#define ATTRIBUTES_MAX 32

static json_t *pool_entry(const struct address_pool *pool)
{
	json_t *entry = json_pack("{ss ss ss ss}", "name", pool->name, "subnet", ip_cidr(&pool->subnet).text,
				  "first", ip_text(&pool->first).text, "last", ip_text(&pool->last).text);
	struct address_pool counted = *pool;

	if (pool->piece_prefix) {
		uint64_t count = address_pool_piece_count(pool);
		/* The range may cut the first and the last piece short. */
		struct ip middle = address_pool_piece_at(pool, count / 2), piece = middle;

		if (address_pool_next_piece(pool, &middle, &piece) ||
		    address_pool_next_piece(pool, &pool->first, &piece))
			counted = address_pool_piece(pool, &piece);
		json_object_set_new(entry, "pieces", json_integer((json_int_t)count));
	}
	json_object_set_new(entry, "size", json_integer((json_int_t)address_pool_size(&counted)));
	return entry;
}

json_t *node_report_pools(const struct node_config *config, const json_t *labels)
{
	const struct address_pool *pool;
	json_t *pools = NULL;
	size_t bytes = 0;

	for (size_t i = 0; (pool = node_config_pool_at(config, i)); i++) {
		if (!address_pool_is_for_node(pool, labels))
			continue;

		json_auto_t *entry = pool_entry(pool);

		bytes += json_dumpb(entry, NULL, 0, JSON_COMPACT) + 1;
		if (bytes > POOLS_BYTES_MAX)
			break;
		pools = pools ?: json_array();
		json_array_append(pools, entry);
	}
	return pools;
}

/* A JSON merge patch from one flat object to another. The VFs of a dead PF differ in few attributes. */
static json_t *changes(json_t *from, json_t *to)
{
	json_t *patch = json_object(), *value;
	const char *key;

	json_object_foreach(to, key, value) {
		if (!json_equal(value, json_object_get(from, key)))
			json_object_set(patch, key, value);
	}
	json_object_foreach(from, key, value) {
		if (!json_object_get(to, key))
			json_object_set_new(patch, key, json_null());
	}
	return patch;
}

static void set_unless_zero(json_t *object, const char *key, int64_t value)
{
	if (value)
		json_object_set_new(object, key, json_integer(value));
}

/* *attributes is those of the last absent device, and becomes this one's if it is absent. */
static json_t *device_entry(const struct device *device, bool absent, json_t **attributes)
{
	json_t *entry = json_pack("{ss}", "name", device->name);

	json_set_text(entry, "withheld", device->withheld);
	if (!device->withheld)
		json_set_text(entry, "unhealthy", device->unhealthy);
	if (!device->withheld && device->cordoned)
		json_object_set_new(entry, "cordoned", json_true());
	set_unless_zero(entry, "claims", device->share_claims);
	if (absent) {
		json_auto_t *earlier = *attributes;

		*attributes = device_attributes_json(device);
		json_object_set_new(entry, "attributes", changes(earlier, *attributes));
		set_unless_zero(entry, "bandwidthMbps", device->bandwidth_mbps);
	}
	return entry;
}

/* In the order in which they get room. */
enum concern { UNHEALTHY, CORDONED, WITHHELD, NO_CONCERN };

/* The links of no group come and go with every pod, and nobody misses them. */
static enum concern concern_of(const struct device *device)
{
	if (device->withheld)
		return device->group ? WITHHELD : NO_CONCERN;
	return device->unhealthy ? UNHEALTHY : device->cordoned ? CORDONED : NO_CONCERN;
}

static void add_devices(json_t *report, const struct device_list *list, const struct string_set *offered)
{
	json_auto_t *attributes = json_object();
	size_t bytes = 0;
	int64_t omitted = 0;

	for (enum concern concern = 0; concern < NO_CONCERN; concern++) {
		for (size_t i = 0; i < list->count; i++) {
			const struct device *device = list->devices[i];

			if (concern_of(device) != concern)
				continue;

			json_auto_t *entry =
				device_entry(device, !string_set_has(offered, device->name), &attributes);

			bytes += json_dumpb(entry, NULL, 0, JSON_COMPACT) + 1;
			if (bytes <= DEVICES_BYTES_MAX)
				json_array_append(json_ensure_array(report, "devices"), entry);
			else
				omitted++;
		}
	}
	set_unless_zero(report, "omitted", omitted);
}

char *node_report_write(const struct device_list *list, const struct offer *offers, size_t offer_count,
			json_t *pools)
{
	AUTO(string_set_clear) struct string_set offered = { 0 };
	json_auto_t *report = json_object();

	for (size_t i = 0; i < offer_count; i++)
		string_set_add(&offered, offers[i].device->name);
	add_devices(report, list, &offered);
	for (size_t i = 0; i < list->shortfall_count; i++) {
		const struct shortfall *each = &list->shortfalls[i];

		json_array_append_new(json_ensure_array(report, "shortfalls"),
				      json_pack("{ss si si}", "group", each->group, "found", each->found,
						"expected", each->expected));
	}
	/* The pools alone are no reason for a node with no NICs to have a slice. */
	if (pools && (offer_count || json_object_size(report)))
		json_object_set(report, "pools", pools);
	return json_object_size(report) ? json_dumps(report, JSON_COMPACT | JSON_SORT_KEYS) : NULL;
}

static int64_t count_at(const json_t *object, const char *key, int64_t most)
{
	json_int_t value = json_int_at(object, key, 0);

	return value < 0 ? 0 : value > most ? most : value;
}

/* attributes is those of the last absent device in the slices' form, and is brought up to this one's. */
static json_t *absent_device(const json_t *entry, const struct reported_device *device, json_t *attributes)
{
	json_t *patch = json_at(entry, "attributes"), *value;
	const char *key;

	json_object_foreach(patch, key, value) {
		const char *type = json_is_string(value)    ? "string"
				   : json_is_integer(value) ? "int"
				   : json_is_boolean(value) ? "bool"
							    : NULL;

		if (type)
			json_object_set_new(attributes, key, json_pack("{sO}", type, value));
		else
			json_object_del(attributes, key);
	}
	if (json_object_size(attributes) > ATTRIBUTES_MAX)
		return NULL;

	json_t *json = json_pack("{ss so}", "name", device->name, "attributes", json_copy(attributes));

	slice_add_capacity(json, device->share_claims, count_at(entry, "bandwidthMbps", INT64_MAX));
	return json;
}

static bool read_devices(struct node_report *report)
{
	json_auto_t *attributes = json_object();
	json_t *entries = json_at(report->json, "devices"), *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		struct reported_device *device = APPEND(report->devices, report->device_count);

		*device = (struct reported_device){
			.name = json_text_at(entry, "name"),
			.unhealthy = json_text_at(entry, "unhealthy"),
			.withheld = json_text_at(entry, "withheld"),
			.cordoned = json_true_at(entry, "cordoned"),
			.share_claims = (int)count_at(entry, "claims", INT_MAX),
		};
		if (!device->name)
			return false;
		if (!json_at(entry, "attributes"))
			continue;
		device->absent = absent_device(entry, device, attributes);
		if (!device->absent)
			return false;
	}
	report->omitted = count_at(report->json, "omitted", INT_MAX);
	return true;
}

static bool read_shortfalls(struct node_report *report)
{
	json_t *entries = json_at(report->json, "shortfalls"), *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		struct shortfall *each = APPEND(report->shortfalls, report->shortfall_count);
		const char *group = json_text_at(entry, "group");

		if (!group || !text_copy(each->group, sizeof(each->group), group))
			return false;
		each->found = (int)count_at(entry, "found", INT_MAX);
		each->expected = (int)count_at(entry, "expected", INT_MAX);
	}
	return true;
}

static bool read_pools(struct node_report *report)
{
	json_t *entries = json_at(report->json, "pools"), *entry;
	size_t i;

	json_array_foreach(entries, i, entry) {
		struct reported_pool *pool = APPEND(report->pools, report->pool_count);

		*pool = (struct reported_pool){
			.name = json_text_at(entry, "name"),
			.subnet = json_text_at(entry, "subnet"),
			.first = json_text_at(entry, "first"),
			.last = json_text_at(entry, "last"),
			.size = count_at(entry, "size", POOL_COUNT_MAX),
			.piece_count = count_at(entry, "pieces", POOL_COUNT_MAX),
		};
		if (!pool->name || !pool->subnet || !pool->first || !pool->last)
			return false;
	}
	return true;
}

int node_report_read(const char *text, struct node_report *ret, struct error *err)
{
	*ret = (struct node_report){ .json = text ? json_loads(text, 0, NULL) : NULL };
	if (!text ||
	    (json_is_object(ret->json) && read_devices(ret) && read_shortfalls(ret) && read_pools(ret)))
		return 0;
	node_report_clear(ret);
	return error_set(err, -EBADMSG, "the annotation " NODE_REPORT_KEY " is not a report of nicdra's");
}

void node_report_clear(struct node_report *report)
{
	for (size_t i = 0; i < report->device_count; i++)
		json_decref(report->devices[i].absent);
	free(report->devices);
	free(report->shortfalls);
	free(report->pools);
	json_decref(report->json);
	*report = (struct node_report){ 0 };
}
