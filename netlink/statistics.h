/* A link's traffic counters, over a NETLINK_ROUTE socket. */
#pragma once

#include <linux/if_link.h>

#include "netlink/socket.h"

int link_statistics(struct netlink *route, int index, struct rtnl_link_stats64 *ret, struct error *err);
