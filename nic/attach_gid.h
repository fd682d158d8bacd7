/* The index that a link's address has in its RoCE port's GID table. */
#pragma once

#include "nic/rdma.h"

/* How long the kernel gets to add the GID of a new address. */
#define GID_PATIENCE 3000

/* Looks once, for one of the addresses in the attach state. link is in the NIC's pod. Returns 1 if there is
 * to be a GID and there is none yet. */
int nic_find_gid(const struct claimed_nic *nic, const struct nic_rdma *rdma, const struct link *link,
		 int *ret, struct error *err);
