/* RDMA devices and network namespaces, over a NETLINK_RDMA socket. A socket sees the devices of the
 * namespace that it was opened in; in shared mode, that is all of them. */
#pragma once

#include <stdbool.h>

#include "netlink/socket.h"

/* Whether a device belongs to one namespace only. */
int rdma_is_exclusive(struct netlink *rdma, bool *ret, struct error *err);

/* Each returns -ENODEV if, and only if, the socket sees no device of that name.
 *
 * For a move the calling thread too must be in the namespace that the device leaves. -EOPNOTSUPP: its driver
 * cannot move it. -EEXIST: the name is taken there, on a kernel that lets namespaces use the same one. */
int rdma_move(struct netlink *rdma, const char *name, int netns_fd, struct error *err);
int rdma_rename(struct netlink *rdma, const char *name, const char *new_name, struct error *err);
int rdma_delete(struct netlink *rdma, const char *name, struct error *err);

/* Makes a software device of type "rxe" or "siw" on a link of the socket's namespace. -EEXIST: the link has
 * one. */
int rdma_create(struct netlink *rdma, const char *name, const char *type, const char *ifname,
		struct error *err);
