/* The census's devices, from the slices and the nodes' reports. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/cel/cel.h"
#include "plugin/fleet/census.h"

#define ROOM_MAX 1000000

static int figure(const json_t *device, const char *attribute)
{
	int64_t value = published_int(device, attribute, 0);

	return value > 0 && value <= INT_MAX ? (int)value : 0;
}

static const char *model_of(const json_t *device)
{
	const char *vendor = published_string(device, "vendor"), *id = published_string(device, "device");
	char model[16];

	if (!vendor || !id)
		return NULL;
	snprintf(model, sizeof(model), "%.7s:%.7s", vendor, id);
	return census_text(model);
}

static int room_of(const json_t *device)
{
	long double claims;

	if (!quantity_parse(json_text_at(device, "capacity.claims.value") ?: "", &claims) || claims < 1)
		return 1;
	return (int)MIN(claims, ROOM_MAX);
}

static void read_taints(struct census_device *device, const json_t *taints)
{
	for (size_t i = 0; i < json_array_size(taints); i++) {
		const char *key = json_text_at(json_array_get(taints, i), "key");

		if (text_equal(key, UNHEALTHY_TAINT))
			device->state = CENSUS_UNHEALTHY;
		else if (text_equal(key, CORDON_TAINT))
			device->state = MAX(device->state, CENSUS_CORDONED);
	}
}

/* json may be NULL, for a device of which only the name is known here. */
static struct census_device describe(const char *name, const json_t *json)
{
	const char *group = published_string(json, "group");
	const char *port = published_string(json, "pfName") ?: published_string(json, "ifName")
				   ?: published_string(json, "pfPciAddress")
				   ?: published_string(json, "rdmaDevice") ?: name;
	struct census_device device = { .name = census_text(name),
					.rail = census_text(group ?: port),
					.port = census_text(port),
					.model = model_of(json),
					.firmware = census_text(published_string(json, "firmware")),
					.speed_mbps = figure(json, "speedMbps"),
					.pcie_width = figure(json, "pcieWidth"),
					.max_mtu = figure(json, "maxMtu"),
					.room = json ? room_of(json) : 0,
					.grouped = group != NULL };

	read_taints(&device, json_at(json, "taints"));
	return device;
}

/* Two records of one device: its slots, or what a slice and the report say. One with no room has no
 * attributes. */
static void merge(struct census_device *into, struct census_device other)
{
	struct census_device merged = into->room ? *into : other;

	merged.state = MAX(into->state, other.state);
	merged.reason = into->reason ?: other.reason;
	merged.room = MIN(into->room + other.room, ROOM_MAX);
	*into = merged;
}

static void add_device(struct census_node *node, struct census_device device)
{
	if (node->device_count && node->devices[node->device_count - 1].name == device.name)
		merge(&node->devices[node->device_count - 1], device);
	else
		*APPEND(node->devices, node->device_count) = device;
}

static void add_report(struct census_node *node, const struct node_report *report)
{
	CENSUS_EACH(reported, report->devices, report->device_count) {
		struct census_device device = describe(reported->name, reported->absent);

		device.reason = census_text(reported->withheld ?: reported->unhealthy);
		device.state = reported->withheld    ? CENSUS_WITHHELD
			       : reported->unhealthy ? CENSUS_UNHEALTHY
			       : reported->cordoned  ? CENSUS_CORDONED
						     : CENSUS_USABLE;
		add_device(node, device);
	}
	CENSUS_EACH(shortfall, report->shortfalls, report->shortfall_count)
		*APPEND(node->shortfalls, node->shortfall_count) = *shortfall;
	node->omitted += report->omitted;
}

static void add_slice(void *context, const struct published_slice *slice, bool supersedes)
{
	struct census_node *node = census_node(context, slice->node);
	const json_t *device;
	size_t i;

	if (supersedes) {
		free(TAKE(node->devices));
		free(TAKE(node->shortfalls));
		free(TAKE(node->pieces));
		node->device_count = node->shortfall_count = node->piece_count = 0;
		node->slices_seen = node->omitted = 0;
	}
	node->slices_seen++;
	node->slices_due = slice->slice_count;
	json_array_foreach(slice->devices, i, device) {
		const char *offer = json_text_at(device, "name") ?: "";
		AUTO_FREE char *name = xstrndup(offer, published_nic_length(offer));

		add_device(node, describe(name, device));
	}
	add_report(node, slice->report);
	census_add_pools(context, node, slice->report);
}

static int by_name(const void *a, const void *b)
{
	return strcmp(((const struct census_device *)a)->name, ((const struct census_device *)b)->name);
}

static void sort_devices(struct census_node *node)
{
	struct census_device *kept = node->devices;

	if (!kept)
		return;
	qsort(node->devices, node->device_count, sizeof(*node->devices), by_name);
	CENSUS_EACH(device, node->devices + 1, node->device_count - 1) {
		if (device->name == kept->name)
			merge(kept, *device);
		else
			*++kept = *device;
	}
	node->device_count = kept + 1 - node->devices;
}

int census_read_slices(struct fleet_census *census, struct error *err)
{
	static const char *const keys[] = { PUBLISHED_SLICE_KEYS,
					    "group",
					    "pfName",
					    "ifName",
					    "pfPciAddress",
					    "rdmaDevice",
					    "vendor",
					    "device",
					    "firmware",
					    "speedMbps",
					    "pcieWidth",
					    "maxMtu",
					    "capacity",
					    "claims",
					    "value",
					    "taints",
					    "key",
					    NULL };
	int rc = fleet_slices(census->fleet, &(struct slice_visitor){ add_slice, census, .keys = keys }, err);

	STRING_SET_FOREACH(member, &census->nodes)
		sort_devices(member->value);
	return rc;
}

struct census_device *census_device(const struct census_node *node, const char *name)
{
	const struct census_device key = { .name = name };

	return node->devices ? bsearch(&key, node->devices, node->device_count, sizeof(key), by_name) : NULL;
}
