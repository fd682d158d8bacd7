/* IPAddress objects (networking.k8s.io/v1) as cluster-wide reservations. The server refuses a second object
 * of one name, and the name is the address.
 *
 * Each carries labels for the driver, the node and the claim's UID, has the claim as its parent, and is
 * owned by the Node, so that the garbage collector frees the addresses of a node that is deleted.
 * Each call returns -EOPNOTSUPP, in words, on a cluster without that API. */
#pragma once

#include <jansson.h>

#include "base/address.h"
#include "plugin/apiserver/client.h"
#include "plugin/model/allocation.h"

struct ip_owner {
	const char *driver, *node;
};

/* Returns 0 if the address is now the claim's, or already was; -EEXIST if it is someone else's.
 * An object that the claim has already is replaced, so that no earlier api_ip_release() can take effect
 * later. If recorded, the caller knows that there was none, and the object is kept. */
int api_ip_reserve(struct api *api, const struct ip_owner *owner, const struct claim_ref *claim,
		   const struct ip *ip, bool recorded, msec_t deadline, struct error *err);

/* The driver's reservations on owner->node, or on all nodes if that is NULL, as an array of
 * {"address", "claimUid", "uid"}, the last being the object's own. */
int api_ip_list(struct api *api, const struct ip_owner *owner, msec_t deadline, json_t **ret,
		struct error *err);

/* Deletes one entry of such a list, unless the object has been replaced since. Succeeds if it is gone. */
int api_ip_release(struct api *api, const json_t *reservation, msec_t deadline, struct error *err);
