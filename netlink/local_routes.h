/* The routes by which the kernel accepts packets for a link's own addresses. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

/* Gives the addresses that have such a route, in any table, as an array of texts without prefix lengths. */
int local_routes_list(struct netlink *route, int index, json_t **ret, struct error *err);
