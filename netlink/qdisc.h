/* A link's queueing disciplines, which the kernel destroys when the link changes namespace. */
#pragma once

#include <net/if.h>

#include "netlink/socket.h"

/* The kind of a root or ingress qdisc that someone added, such as "htb" or "clsact"; or "". */
int qdisc_find_configured(struct netlink *route, int index, char ret[IFNAMSIZ], struct error *err);
