/* Putting one of the host's routes back. The routes are IP_HOST_ROUTES of netlink/ip.h. */
#pragma once

#include "netlink/ip.h"

/* hop is a route, or one of a route's hops. An IPv4 route may have an IPv6 gateway. */
bool host_route_gateway(const json_t *hop, struct ip *ret);

/* ip_entry_add() for a route or a nexthop object, also if no route leads to its gateway. */
int host_route_add(struct netlink *route, enum ip_kind kind, int index, const json_t *entry,
		   struct error *err);

/* For a route whose preferred source has been away. An IPv6 route is left without it if it still is. */
int host_route_add_sourced(struct netlink *route, int index, const json_t *entry, struct error *err);

/* Its position among routes, or -1. The time that is left does not tell routes apart. */
int host_route_find(const json_t *routes, const json_t *entry);

/* Likewise, but also finds an IPv6 route that has lost or regained its source. */
int host_route_find_any_source(const json_t *routes, const json_t *entry);

/* A copy in which the link that was old_index, or was not named, is index. */
json_t *host_route_on(const json_t *entry, int old_index, int index);
