/* Who has an RDMA device open, over a NETLINK_RDMA socket. */
#pragma once

#include "netlink/socket.h"

/* The number of its verbs contexts, of which each process that uses it has one. It is 0 for a device that the
 * socket does not see, and before Linux 5.13. */
int rdma_count_users(struct netlink *rdma, const char *name, int *ret, struct error *err);
