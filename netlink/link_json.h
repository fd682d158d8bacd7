/* A link as a JSON object (see netlink/fields.h), for the snapshot that is saved and replayed. It has
 *
 *   facts      index, name, type (ARPHRD_*, unless Ethernet), mac, master (an index), running, xdp,
 *              vrfTable, tsoMaxSize (from Linux 5.19), kind (unless hardware),
 *              altNames (which may not be UTF-8), kindSettings (see netlink/link_kind.h)
 *   settings   mtu, broadcast, up, promisc, alias, txQueueLength and the others in link_json.c
 *
 * Errors give only the cause, and are -ENODEV if the link is not there. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

#define LINK_USUAL_OFFLOAD_SIZE 65536 /* A GSO or GRO size that has this value is left out. */

int link_json_get(struct netlink *route, int index, json_t **ret, struct error *err);

int link_index(const json_t *link);
const char *link_name(const json_t *link);

/* Sets those of name, mac, master and the settings that changes has. Takes the reference to changes. */
int link_change(struct netlink *route, int index, json_t *changes, struct error *err);

/* The settings in which now differs from wanted, for link_change(). */
json_t *link_difference(const json_t *wanted, const json_t *now);

/* Removes the link's alternative names, except those in keep, which may be NULL. */
int link_remove_alt_names(struct netlink *route, const json_t *link, const json_t *keep, struct error *err);

int link_detach_xdp(struct netlink *route, const json_t *link, struct error *err);

/* Reads an RTM_NEWLINK. The caller owns the result, which is NULL if the message is garbled. */
json_t *link_json_parse(struct nlmsghdr *reply);
