/* Reading ResourceClaims, in whichever version the server has. Passing faults are retried until the
 * deadline. The claim's names must have passed claim_ref_check(). */
#pragma once

#include "plugin/apiserver/client.h"
#include "plugin/model/allocation.h"

/* One GET. -ENOENT: the claim is gone. -ESTALE: it has another UID. -ENODATA: it has no allocation.
 * On 1.30 there are no results: the kubelet sends them. */
int api_claim_read(struct api *api, const char *driver, const struct claim_ref *claim, msec_t deadline,
		   struct allocation **ret, struct error *err);

/* Returns 1 only if the server says beyond doubt that no pod may use the claim: it is gone, has another
 * UID, or is reserved for nobody. Returns 0 if it is in use, and a negative errno for any other answer,
 * such as a 404 that is not about this claim. */
int api_claim_is_abandoned(struct api *api, const struct claim_ref *claim, msec_t deadline,
			   struct error *err);

/* Returns 1 only if the server says beyond doubt that the claim has no device of the driver on that node: it
 * is gone, has another UID, has no allocation, or has one elsewhere. node may be in the form of a label. */
int api_claim_has_left(struct api *api, const char *driver, const char *node, const struct claim_ref *claim,
		       msec_t deadline, struct error *err);

/* Whether a ResourceClaim object is allocated a device of the driver on that node. */
bool api_claim_is_on_node(const json_t *object, const char *driver, const char *node);

/* What api_claim_read() makes of a ResourceClaim object. */
int api_claim_parse(const json_t *object, const char *driver, const char *uid, struct allocation **ret,
		    struct error *err);

/* The object as it is, whatever its UID. -ENOENT only if the server says that this claim is missing. */
int api_claim_get(struct api *api, const struct claim_ref *claim, msec_t deadline, json_t **ret,
		  struct error *err);
