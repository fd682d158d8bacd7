/* All that a move or a workload can change of a link on the host: saving it, and putting it back. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "nic/link_retry.h"

struct link_snapshot {
	struct netlink *route; /* in the host's namespace, where the calling thread is too */
	/* Part of a record. Its keys, with the headers in netlink/ that describe them:
	 *
	 *   link, masterPort                             link_json.h, link_port.h
	 *   addresses, routes, rules, neighbors          ip.h; a pod can inherit these
	 *   proxyNeighbors, nexthops, nexthopRoutes      ip.h
	 *   sourcedRoutes                                ip.h; other links' routes from this one's addresses
	 *   slaacAddresses                               ip.h; only if the host has configured the link
	 *   advertisedAddresses, advertisedRoutes        ip.h; a router's, which are only inherited
	 *   routeOrders                                  nic/route_order.h
	 *   devconf, sysctls, files, filter              devconf.h, sysctl.h, link_files.h, link_filter.h
	 *   ethtool, ethtoolIoctl                        ethtool.h, ethtool_ioctl.h */
	json_t *saved;
	const char *state_dir; /* only for link_snapshot_restore(): see nic/waiting_routes.h */
	bool found_unused;     /* only for link_snapshot_check(), which then looks for no link on top */
	/* For a driver that is in a reset. Without any, taking and restoring give -EAGAIN for that. */
	struct patience *patience;
};

int link_snapshot_take(const struct link_snapshot *snapshot, int index, struct error *err);

/* Fails if the link could not leave the host without losing something for good. leaving has the indexes of
 * all the links that the claim takes away, this one among them. */
int link_snapshot_check(const struct link_snapshot *snapshot, const int *leaving, size_t count,
			struct error *err);

/* Puts back whatever differs, but with this MAC. The link may have another index than it had. */
int link_snapshot_restore(const struct link_snapshot *snapshot, int index, const char *mac,
			  struct error *err);

/* Routes without a gateway go first, since they may be the way to one. The caller owns the array. */
json_t *routes_in_order(const json_t *routes);
