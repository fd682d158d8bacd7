/* Whether the host is using a link: it has a route that did not come by itself, in any table; a nexthop
 * object; a global address other than from SLAAC; a master; or a link on top of it. */
#pragma once

#include "netlink/link.h"

struct link_use {
	bool used;
	char reason[96]; /* reads on from the link's name: "has a default route" */
};

/* Asks about one link, over a NETLINK_ROUTE socket. Returns -ENODEV if there is none of that name. */
int link_use_get(struct netlink *route, const char *ifname, struct link_use *ret, struct error *err);

/* The name of a link of the same namespace that sits on top of this one, or "". */
int link_find_upper(struct netlink *route, const struct link *link, char ret[IFNAMSIZ], struct error *err);

/* signs is a set of SIGN_BIT() (netlink/link_signs.h). master and upper are names, or NULL. */
struct link_use link_use_from(unsigned signs, const char *master, const char *upper);
