/* Uses of a device that its links do not show, and that a step would cut off. */
#pragma once

#include "netlink/socket.h"
#include "sysfs/sysfs_device.h"

/* -EBUSY, in words that read on from the device's name, if a process has its RDMA device or its vfio group,
 * or may have. rdma is a NETLINK_RDMA socket, or NULL if the kernel has none. */
int hidden_use_check(const char *sysfs_root, const char *dev_root, const struct sysfs_device *device,
		     struct netlink *rdma, struct error *err);
