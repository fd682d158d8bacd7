/* Reads the parts of claims and pods that both `nicdra status` and `nicdra why` look at. */
#pragma once

#include "base/json.h"

#define FOR_EACH_JSON(item, array)                                                                           \
	for (size_t item##_at = 0, item##_once = 1; item##_once; item##_once = 0)                            \
		for (json_t * (item); ((item) = json_array_get((array), item##_at)); item##_at++)

/* The text at the path, or "". */
const char *text_at(const json_t *object, const char *path);

/* The member of a list whose field has that text, or NULL. */
json_t *item_with(const json_t *list, const char *field, const char *text);

/* The claim's allocated devices in the form of v1's results, in a new array: on 1.30 they have no request. */
json_t *claim_results(const json_t *claim);

bool result_is_admin(const json_t *claim, const json_t *result);

/* The result's entry in the claim's status.devices, or NULL. */
const json_t *result_status(const json_t *claim, const json_t *result);
