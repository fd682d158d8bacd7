/* Works round a fault of the API server: a patch of a claim's status re-encodes the opaque parameters in its
 * allocation, and is then refused for having changed them.
 *
 * The server keeps opaque parameters as the bytes that their author sent, and compares those bytes to see
 * that an allocation has not changed. A patch encodes them anew, with sorted keys and no spaces. That is how
 * kubectl and Helm send them; for a claim from most other clients, every patch is refused. An update works if
 * it repeats the bytes, which only the protobuf form of the claim shows. */
#pragma once

#include <jansson.h>

#include "plugin/apiserver/client.h"
#include "plugin/model/allocation.h"

/* Replaces the driver's entries with devices, and keeps the others. The codes are those of request.h. */
int reencoded_parameters_update_status(struct api *api, const char *driver, const struct claim_ref *claim,
				       json_t *devices, msec_t deadline, struct error *err);
