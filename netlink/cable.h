/* What tells a link's own cable, and its own side of it, from others. */
#pragma once

#include <stdint.h>

#include "base/string_set.h"
#include "netlink/socket.h"

/* How often the carrier has come or gone. While that stays the same, nobody has moved the cable. */
int cable_changes(struct netlink *route, int index, uint32_t *ret, struct error *err);

/* Adds the MACs of the namespace's links, and those that this link has given its VFs, wherever they are. */
int cable_near_macs(struct netlink *route, int index, struct string_set *macs, struct error *err);
