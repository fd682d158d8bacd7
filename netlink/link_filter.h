/* The hardware addresses that were added to a link's receive filter, with `bridge fdb add` or `ip maddress
 * add`. A move deletes them, so a pod leaves none behind. route is of the calling thread's namespace. */
#pragma once

#include <jansson.h>

#include "netlink/link.h"

/* An array of MACs, without the multicast groups that a protocol or a socket has joined. */
int link_filter_save(struct netlink *route, const struct link *link, json_t **ret, struct error *err);

int link_filter_restore(struct netlink *route, int index, const json_t *saved, struct error *err);
