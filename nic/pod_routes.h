/* Fitting a link's routes into the network that the pod has already.
 *
 * What is sent from an address of the pod's primary link must leave by that link. So the primary's routes are
 * copied to a table, and rules lead there wherever the claimed link's subnets, routes or rules could take
 * such a packet. Each claimed link has its own table and rules, so no claim needs to know of another. */
#pragma once

#include "nic/claimed_nic.h"
#include "nic/ip_config.h"

#define POD_ROUTES_TABLE_BASE 2000000 /* plus the claimed link's index */

/* Adds those routes and rules to config, and moves its routes out of the way of the primary's equals. It asks
 * the kernel nothing if config could take no packet. */
int pod_routes_plan(const struct claimed_nic *nic, struct ip_config *config, struct error *err);

/* ip_entry_add() for a route of a config. With "reachable": true it is added even if the kernel finds no way
 * to its gateway. So is one with "copied": true, which a kernel had, and that also does without a source that
 * the pod lacks. */
int pod_routes_add(struct netlink *route, int index, const json_t *entry, struct error *err);

/* Empties those tables, if any of a config's rules lead to one. They do not go with the claimed link. */
int pod_routes_remove(struct netlink *route, const json_t *rules, struct error *err);
