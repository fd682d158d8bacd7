/* What a master keeps about a link that is its port, and forgets when the link leaves. It is an object with
 * "kind", the master's; "settings"; a bridge's static "fdb" and "mdb" entries; and "unsupported", which names
 * anything that cannot be put back. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

/* Reads an RTM_NEWLINK. The caller owns the result, which is NULL if the link is no port. */
json_t *link_port_parse(struct nlmsghdr *reply);

/* Adds what only a bridge itself can tell. Does nothing for another master's port. */
int link_port_save_bridge(struct netlink *route, int index, json_t *port, struct error *err);

/* For a link that is back with its master. "mdb" is left to netlink/bridge_mdb.h. */
int link_port_restore(struct netlink *route, int index, const json_t *port, struct error *err);
