/* Who holds the census's devices. */
#include <stdlib.h>

#include "base/text.h"
#include "plugin/fleet/census.h"
#include "plugin/fleet/objects.h"

static const struct census_claim *keep_claim(struct fleet_census *census, const json_t *object)
{
	struct census_claim *claim = xcalloc(1, sizeof(*claim));

	FOR_EACH_JSON(user, json_at(object, "status.reservedFor")) {
		if (text_equal(text_at(user, "resource"), "pods"))
			*APPEND(claim->pods, claim->pod_count) = census_text(text_at(user, "name"));
	}
	claim->namespace = census_text(text_at(object, "metadata.namespace"));
	claim->name = census_text(text_at(object, "metadata.name"));
	claim->next = census->claims;
	return census->claims = claim;
}

/* A device is also not ready while its pod is starting, which is no fault. */
static bool is_fault(const json_t *condition)
{
	const char *type = text_at(condition, "type"), *reason = text_at(condition, "reason");

	return (text_equal(type, "Ready") || text_equal(type, "Healthy")) &&
	       text_equal(text_at(condition, "status"), "False") && !text_equal(reason, "Prepared") &&
	       !text_equal(reason, "NodeRebooted");
}

/* The message of the first condition that tells of a fault. */
static const char *complaint_about(const json_t *claim, const json_t *result)
{
	const json_t *conditions = json_at(result_status(claim, result), "conditions");

	FOR_EACH_JSON(condition, conditions) {
		if (is_fault(condition))
			return census_text(text_at(condition, "message"));
	}
	return NULL;
}

static void add_claim(void *context, const json_t *object)
{
	struct fleet_census *census = context;
	const struct census_claim *claim = NULL;
	json_auto_t *results = claim_results(object);

	FOR_EACH_JSON(result, results) {
		const char *pool = text_at(result, "pool"), *offer = text_at(result, "device");

		if (!text_equal(text_at(result, "driver"), census->fleet->driver) || !*pool || !*offer)
			continue;

		struct census_node *node = census_node(census, pool);
		AUTO_FREE char *name = xstrndup(offer, published_nic_length(offer));
		struct census_device *device = census_device(node, name);
		bool admin = result_is_admin(object, result);

		claim = claim ?: keep_claim(census, object);
		*APPEND(node->uses, node->use_count) =
			(struct census_use){ claim, census_text(name), complaint_about(object, result),
					     admin };
		if (device && !admin)
			device->holders++;
	}
}

int census_read_claims(struct fleet_census *census, const char *namespace, struct error *err)
{
	/* No tenant's parameters are among these. */
	static const char *const keys[] = { "metadata",       "name",           "namespace",
					    "spec",           "requests",       "status",
					    "allocation",     "devices",        "results",
					    "driver",         "pool",           "device",
					    "request",        "adminAccess",    "reservedFor",
					    "resource",       "conditions",     "type",
					    "reason",         "message",        "resourceHandles",
					    "driverName",     "structuredData", "nodeName",
					    "namedResources", "shareID",        NULL };
	const struct fleet_query query = { RESOURCE_GROUP, "resourceclaims", namespace, .keys = keys };

	return fleet_list(census->fleet, &query, add_claim, census, err);
}
