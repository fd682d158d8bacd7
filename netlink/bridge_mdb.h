/* A bridge port's permanent multicast entries, as "mdb" in the object of netlink/link_port.h. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

int bridge_mdb_save(struct netlink *route, int index, json_t *port, struct error *err);

/* Older kernels take an entry only for a port that has a carrier. */
int bridge_mdb_restore(struct netlink *route, int bridge, int index, const json_t *port, struct error *err);
