/* Of routes with the same table, destination and metric, the kernel uses the first, and a route that comes
 * back is the last. An order is an array of such equals, as ip_list_routes_to() gives them. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

/* The orders of those routes that have equals. */
int route_orders_read(struct netlink *route, const json_t *routes, json_t **ret, struct error *err);

/* Appends to steps the routes of each order that is upset, and to incomplete each order that has a route
 * which is not there. Where orders disagree, the later wins. */
int route_orders_plan(struct netlink *route, const json_t *orders, json_t *steps, json_t *incomplete,
		      struct error *err);

/* Deletes and adds routes, also of other links, but never the one that is to be first. Save the steps
 * beforehand: if this is interrupted, route_orders_repair() adds what is missing. */
int route_orders_apply(struct netlink *route, const json_t *steps, struct error *err);
int route_orders_repair(struct netlink *route, const json_t *steps, struct error *err);
