/* What a link's pools mean for its routes. Prepare settles it in the record, so the hook knows nothing of
 * pools. */
#pragma once

#include "plugin/claims/context.h"

/* link is an addressed_link(), and pool is one of its pools as it is on this node. Adds the pool's routes,
 * and its gateway if it is the first of its family. */
void pool_routes_add(json_t *link, const struct address_pool *pool);

/* After that, replaces each `gateway: pool`. field is the link's, for the error. */
int pool_routes_settle(json_t *link, const char *field, struct error *err);

/* Tells of routes that have no gateway and lead outside their link's subnets, where mostly no host answers.
 * The caller frees the text; NULL if the device has none. */
char *pool_routes_warning(const struct record_device *device);
