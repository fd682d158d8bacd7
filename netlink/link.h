/* Links, over a NETLINK_ROUTE socket. A link is a JSON object (see netlink/fields.h) with
 *
 *   facts      index, name, type (ARPHRD_*, unless Ethernet), mac, master (an index), running, xdp,
 *              vrfTable, kind (unless hardware), altNames (which may not be UTF-8)
 *   settings   mtu, broadcast, up, promisc, alias, txQueueLength and the others in link.c
 *
 * Errors give only the cause, and are -ENODEV if the link is not there. */
#pragma once

#include <jansson.h>

#include "netlink/socket.h"

int link_json_get(struct netlink *route, int index, json_t **ret, struct error *err);
int link_json_get_named(struct netlink *route, const char *name, json_t **ret,
			struct error *err); /* or altname */
int link_json_list(struct netlink *route, json_t **ret, struct error *err);

/* The request behind those three, for other readers of its reply. */
struct nl_msg *link_get_message(int flags, int index);

int link_index(const json_t *link);
const char *link_name(const json_t *link);

/* Sets those of name, mac, master and the settings that changes has. Takes the reference to changes. */
int link_change(struct netlink *route, int index, json_t *changes, struct error *err);

/* The settings in which now differs from wanted, for link_change(). */
json_t *link_difference(const json_t *wanted, const json_t *now);

/* Moves and renames in one system call. The link gets new_index if that is positive and free there. */
int link_move(struct netlink *route, int index, int netns_fd, const char *name, int new_index,
	      struct error *err);

int link_add_alt_name(struct netlink *route, int index, const char *name, struct error *err);
int link_remove_alt_name(struct netlink *route, int index, const char *name, struct error *err);
int link_detach_xdp(struct netlink *route, const json_t *link, struct error *err);

struct link_child {
	const char *kind; /* "macvlan", "ipvlan" or "ipoib" */
	const char *name;
	int parent;
	int netns_fd;
	int pkey; /* or -1 for the parent's */
};

int link_create_child(struct netlink *route, const struct link_child *child, struct error *err);
int link_create_vrf(struct netlink *route, const char *name, unsigned table, struct error *err);
int link_delete(struct netlink *route, int index, struct error *err);

/* For the tests. */
int link_collect(struct nlmsghdr *reply, const void *unused, json_t *list);
