/* A link's addresses, routes, rules and neighbours, as JSON objects (see netlink/fields.h and the tables in
 * ip.c). Where a NicConfig has the same thing, it has the same keys. */
#pragma once

#include <jansson.h>

#include "base/address.h"
#include "netlink/socket.h"

enum ip_kind {
	/* Those that a pod can be given, in the order in which they can be added. */
	IP_ADDRESSES,
	IP_ROUTES,
	IP_RULES,
	IP_NEIGHBORS,
	IP_KIND_COUNT,

	/* Those that are only put back on the host. */
	IP_PROXY_NEIGHBORS = IP_KIND_COUNT,
	/* Listed for index 0, they are all that have a link, as "index", and all groups, with "members". */
	IP_NEXTHOPS,
	/* Unlike IP_ADDRESSES, these include SLAAC's, which have "slaac": true. One that another host
	 * was found to have has "duplicate": true. */
	IP_HOST_ADDRESSES,
	/* Unlike IP_ROUTES, these are added through their "nexthop" object, or the link in their "index", if
	 * they have one. An "index" of 0 says that the route names no link. They include a router's: see
	 * ip_route_is_advertised(). */
	IP_HOST_ROUTES,
};

const char *ip_kind_key(enum ip_kind kind); /* "addresses", "routes", "rules" or "neighbors" */

/* The link's entries, less those that the kernel will make again by itself, such as SLAAC addresses and
 * learnt neighbours. Rules belong to no link, so all are listed. An entry that could not be added again as it
 * is has "unsupported", which names the obstacle. */
int ip_list(struct netlink *route, enum ip_kind kind, int index, json_t **ret, struct error *err);

/* The IP_HOST_ROUTES that do not name the link, and have one of its addresses as their preferred source. */
int ip_list_sourced_routes(struct netlink *route, int index, const json_t *addresses, json_t **ret,
			   struct error *err);

/* The IP_HOST_ROUTES of all links whose destination is a key of destinations, in the kernel's order. Each,
 * and each hop, has an "index". */
int ip_list_routes_to(struct netlink *route, const json_t *destinations, json_t **ret, struct error *err);

/* Likewise those of one table and family. */
int ip_list_table(struct netlink *route, int family, json_int_t table, json_t **ret, struct error *err);

/* Succeeds if it is there already, and changes that only if entry has "replace": true. A route goes behind
 * those of equal cost unless it has "first": true. Errors name the entry. */
int ip_entry_add(struct netlink *route, enum ip_kind kind, int index, const json_t *entry, struct error *err);

/* Succeeds if it is not there. */
int ip_entry_remove(struct netlink *route, enum ip_kind kind, int index, const json_t *entry,
		    struct error *err);

/* The address under key; false if there is none. */
bool ip_at(const json_t *entry, const char *key, struct ip *ret);

/* The link's own end of an entry of IP_ADDRESSES, with the subnet's prefix length. */
bool ip_own_address(const json_t *address, struct ip *ret);

/* Whether the rule names a source, and that has the address. */
bool ip_rule_is_from(const json_t *rule, const struct ip *address);

/* What the kernel makes of a route that gives none. */
json_int_t ip_route_table(const json_t *route);
json_int_t ip_route_metric(const json_t *route);

bool ip_route_is_default(const json_t *route);
bool ip_route_is_advertised(const json_t *route); /* by a router */

/* Turns a NicConfig's mtu and advmss into the route's "options", as the kernel lists them. */
void ip_route_pack_options(json_t *route);

/* A copy of a listed route that has no hops through other links, and that nothing need renew. */
json_t *ip_route_lasting_copy(const json_t *route);
