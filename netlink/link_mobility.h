/* Whether a link can change its network namespace. A switchdev uplink, a bridge and a bond cannot. */
#pragma once

#include <stdbool.h>

#include "netlink/netns.h"

/* The link is in that namespace, and stays as it is. Linux 6.13 and 6.14 have no way to tell, and give true.
 */
int link_can_move(const struct netns *netns, int index, bool *ret, struct error *err);
