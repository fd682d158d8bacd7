/* Bonds, over a NETLINK_ROUTE socket. link_set_master() adds a port, which must be down.
 *
 * Their options have the form of a NicConfig's interface.bond. One that is not given is left to the kernel.
 */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

int bonding_create(struct netlink *route, const char *name, int mtu, const json_t *options,
		   struct error *err);

/* Puts the options back. Returns 1 if the bond differs in one that cannot change while it is in use. */
int bonding_mend(struct netlink *route, int index, const json_t *options, struct error *err);
