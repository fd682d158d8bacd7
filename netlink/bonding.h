/* Bonds, over a NETLINK_ROUTE socket. link_set_master() adds a port, which must be down. */
#pragma once

#include <stdbool.h>

#include "netlink/socket.h"

struct bonding {
	const char *mode; /* as the kernel names it */
	int miimon;
	bool follows_active_port; /* It takes that port's MAC, and gives its ports none. */
};

int bonding_create(struct netlink *route, const char *name, int mtu, const struct bonding *wanted,
		   struct error *err);

/* Puts back the interval. Returns 1 if the bond differs in what cannot change while it has ports. */
int bonding_mend(struct netlink *route, int index, const struct bonding *wanted, struct error *err);
