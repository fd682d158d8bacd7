#include "plugin/model/allocation.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

/* The UID goes into a CDI class, "claim-<uid>", which holds 63 bytes. */
#define UID_MAX 57

bool claim_uid_is_valid(const char *uid)
{
	return text_is_dns_label(uid) && strlen(uid) <= UID_MAX;
}

int claim_ref_check(const struct claim_ref *claim, struct error *err)
{
	if (!claim_uid_is_valid(claim->uid))
		return error_set(err, -EINVAL, "\"%.80s\" is not a claim UID", claim->uid);
	if (!text_is_dns_label(claim->namespace))
		return error_set(err, -EINVAL, "\"%.80s\" is not a namespace's name", claim->namespace);
	if (!text_is_dns_subdomain(claim->name))
		return error_set(err, -EINVAL, "\"%.80s\" is not a claim's name", claim->name);
	return 0;
}

struct allocation *allocation_new(void)
{
	struct allocation *allocation = xcalloc(1, sizeof(*allocation));

	allocation->pods = json_array();
	return allocation;
}

struct allocation_result *allocation_add(struct allocation *allocation)
{
	struct allocation_result *result = APPEND(allocation->results, allocation->count);

	result->class_config = json_array();
	result->claim_config = json_array();
	result->unscoped_class_config = json_array();
	return result;
}

void allocation_free(struct allocation *allocation)
{
	if (!allocation)
		return;
	for (size_t i = 0; i < allocation->count; i++) {
		struct allocation_result *result = &allocation->results[i];

		free(result->request);
		free(result->subrequest);
		free(result->pool);
		free(result->device);
		free(result->share_id);
		free(result->class_name);
		json_decref(result->class_config);
		json_decref(result->claim_config);
		json_decref(result->unscoped_class_config);
	}
	free(allocation->results);
	free(allocation->pod_claim_name);
	free(allocation->class_name);
	free(allocation->pod_group);
	json_decref(allocation->pods);
	free(allocation);
}

void prepared_clear(struct prepared *prepared)
{
	for (size_t i = 0; i < prepared->count; i++) {
		struct prepared_device *device = &prepared->devices[i];

		free(device->request);
		free(device->pool);
		free(device->device);
		free(device->share_id);
		free(device->cdi_id);
	}
	free(prepared->devices);
	*prepared = (struct prepared){ 0 };
}
