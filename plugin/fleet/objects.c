#include "plugin/fleet/objects.h"

#include "base/text.h"

const char *text_at(const json_t *object, const char *path)
{
	return json_text_at(object, path) ?: "";
}

json_t *item_with(const json_t *list, const char *field, const char *text)
{
	FOR_EACH_JSON(item, list) {
		if (text_equal(json_text_at(item, field), text))
			return item;
	}
	return NULL;
}

json_t *claim_results(const json_t *claim)
{
	json_t *results = json_copy(json_at(claim, "status.allocation.devices.results")) ?: json_array();

	FOR_EACH_JSON(handle, json_at(claim, "status.allocation.resourceHandles")) {
		FOR_EACH_JSON(result, json_at(handle, "structuredData.results"))
			json_array_append_new(results,
					      json_pack("{ss ss ss}", "driver", text_at(handle, "driverName"),
							"pool", text_at(handle, "structuredData.nodeName"),
							"device", text_at(result, "namedResources.name")));
	}
	return results;
}

bool result_is_admin(const json_t *claim, const json_t *result)
{
	/* On 1.31 only the request says so. */
	const json_t *request =
		item_with(json_at(claim, "spec.devices.requests"), "name", text_at(result, "request"));

	return json_true_at(result, "adminAccess") || json_true_at(request, "adminAccess");
}

const json_t *result_status(const json_t *claim, const json_t *result)
{
	static const char *const identity[] = { "driver", "pool", "device", "shareID" };

	FOR_EACH_JSON(entry, json_at(claim, "status.devices")) {
		bool same = true;

		for (size_t i = 0; i < ARRAY_SIZE(identity); i++)
			same = same && text_equal(text_at(entry, identity[i]), text_at(result, identity[i]));
		if (same)
			return entry;
	}
	return NULL;
}
