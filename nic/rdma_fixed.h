/* RDMA devices that the kernel cannot move to another namespace. */
#pragma once

#include "nic/rdma.h"

/* Refuses a claim that would have to move one. attach: none passes, since its pod may use the host's network.
 */
int rdma_check_movable(const struct claimed_nic *nic, const struct sysfs_device *device,
		       const struct nic_rdma *rdma, struct error *err);
