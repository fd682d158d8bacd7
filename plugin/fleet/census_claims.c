/* Who holds the census's devices. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "plugin/fleet/census.h"

struct claim_reading {
	struct fleet_census *census;
	const json_t *object;
	const struct census_claim *claim; /* once it is known to have a device of the driver */
};

static const struct census_claim *keep_claim(struct fleet_census *census, const json_t *object)
{
	struct census_claim *claim = xcalloc(1, sizeof(*claim));
	const json_t *user;
	size_t i;

	json_array_foreach(json_at(object, "status.reservedFor"), i, user) {
		if (text_equal(json_text_at(user, "resource"), "pods"))
			*APPEND(claim->pods, claim->pod_count) =
				census_text(json_text_at(user, "name") ?: "");
	}
	claim->namespace = census_text(json_text_at(object, "metadata.namespace") ?: "");
	claim->name = census_text(json_text_at(object, "metadata.name") ?: "");
	claim->next = census->claims;
	return census->claims = claim;
}

static void add_use(struct claim_reading *reading, const char *node_name, const char *offer, bool admin,
		    const char *complaint)
{
	if (!node_name || !offer)
		return;

	struct census_node *node = census_node(reading->census, node_name);
	AUTO_FREE char *name = xstrndup(offer, published_nic_length(offer));
	struct census_device *device = census_device(node, name);

	reading->claim = reading->claim ?: keep_claim(reading->census, reading->object);
	*APPEND(node->uses, node->use_count) =
		(struct census_use){ reading->claim, census_text(name), census_text(complaint), admin };
	if (device && !admin)
		device->holders++;
}

static bool same_text(const json_t *a, const json_t *b, const char *key)
{
	return text_equal(json_text_at(a, key), json_text_at(b, key));
}

/* A device is also not ready while its pod is starting, which is no fault. */
static bool is_fault(const json_t *condition)
{
	const char *type = json_text_at(condition, "type"), *reason = json_text_at(condition, "reason");

	return (text_equal(type, "Ready") || text_equal(type, "Healthy")) &&
	       text_equal(json_text_at(condition, "status"), "False") && !text_equal(reason, "Prepared") &&
	       !text_equal(reason, "NodeRebooted");
}

/* The message of the first condition that tells of a fault. */
static const char *complaint_about(const json_t *claim, const json_t *result)
{
	const json_t *entry, *condition;
	size_t i, j;

	json_array_foreach(json_at(claim, "status.devices"), i, entry) {
		if (!same_text(entry, result, "device") || !same_text(entry, result, "driver"))
			continue;
		json_array_foreach(json_at(entry, "conditions"), j, condition) {
			if (is_fault(condition))
				return json_text_at(condition, "message") ?: "";
		}
	}
	return NULL;
}

static bool has_admin_access(const struct claim_reading *reading, const json_t *result)
{
	const json_t *request;
	size_t i;

	json_array_foreach(json_at(reading->object, "spec.devices.requests"), i, request) {
		if (text_equal(json_text_at(request, "name"), json_text_at(result, "request")))
			return json_true_at(request, "adminAccess") || json_true_at(result, "adminAccess");
	}
	return json_true_at(result, "adminAccess");
}

static void add_claim(void *context, const json_t *object)
{
	struct claim_reading reading = { context, object, NULL };
	const char *driver = reading.census->fleet->driver;
	const json_t *result, *handle;
	size_t i, j;

	json_array_foreach(json_at(object, "status.allocation.devices.results"), i, result) {
		if (text_equal(json_text_at(result, "driver"), driver))
			add_use(&reading, json_text_at(result, "pool"), json_text_at(result, "device"),
				has_admin_access(&reading, result), complaint_about(object, result));
	}
	/* 1.30 */
	json_array_foreach(json_at(object, "status.allocation.resourceHandles"), i, handle) {
		if (!text_equal(json_text_at(handle, "driverName"), driver))
			continue;
		json_array_foreach(json_at(handle, "structuredData.results"), j, result)
			add_use(&reading, json_text_at(handle, "structuredData.nodeName"),
				json_text_at(result, "namedResources.name"), false, NULL);
	}
}

int census_read_claims(struct fleet_census *census, const char *namespace, struct error *err)
{
	/* No tenant's parameters are among these. */
	static const char *const keys[] = { "metadata",        "name",        "namespace",      "spec",
					    "requests",        "status",      "allocation",     "devices",
					    "results",         "driver",      "pool",           "device",
					    "request",         "adminAccess", "reservedFor",    "resource",
					    "conditions",      "type",        "reason",         "message",
					    "resourceHandles", "driverName",  "structuredData", "nodeName",
					    "namedResources",  NULL };
	const struct fleet_query query = { RESOURCE_GROUP, "resourceclaims", namespace, .keys = keys };

	return fleet_list(census->fleet, &query, add_claim, census, err);
}
