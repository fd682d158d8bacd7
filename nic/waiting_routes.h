/* What a link's return cannot finish while another link is in a pod. That link's record may know nothing of
 * it, so it waits in STATE_WAITING_ROUTES, an object with these keys:
 *
 *   bootId   the boot whose link indexes it has
 *   routes   routes that lack their link or their source; "leftBy" is the link that last tried one
 *   orders   orders of equal routes of which some are missing; see nic/route_order.h
 *   steps    routes that are being put in order, and may be deleted at this moment */
#pragma once

#include "nic/link_snapshot.h"

/* The last step of a link's return. Adds the routes that waited for it and those in refused, puts equal
 * routes in order, and leaves what is still unfinished to a later call. */
int waiting_routes_settle(const struct link_snapshot *snapshot, int index, const json_t *refused,
			  struct error *err);
