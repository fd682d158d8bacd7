/* The netdevs and RDMA devices of a device. For this folder's own use.
 *
 * last is the previous read of the device, or NULL. It stands in for each detail that cannot be read now. */
#pragma once

#include "sysfs/reader.h"
#include "sysfs/sysfs_device.h"

/* In switchdev mode a PF has one of these for each VF and scalable function. Returns 1, 0, or -1 if the
 * driver fails to say. */
int netdev_is_representor(struct sysfs_dir netdev);

/* What tells it from the other netdevs of its device: "p1". The caller frees it. */
char *netdev_port_name(struct sysfs_dir netdev);

/* Of a device on another bus than PCI, whose id without a part is folder: the id of the port that stands for
 * the PF. VFs are set up through it, and it has the representors. Never freed; NULL if there is none. */
const char *netdevs_first_port_id(struct sysfs_dir dir, const char *folder);

void netdev_add(struct sysfs_dir netdev, const char *name, const struct sysfs_device *last,
		struct sysfs_device *device);

/* Adds the netdevs below a device's folder, in port order: all of them, or those of one port. */
void netdevs_add(struct sysfs_dir dir, const char *port_name, const struct sysfs_device *last,
		 struct sysfs_device *device);

/* The netdev beneath a software RDMA device, or NULL. The caller frees it. */
char *rdma_parent(struct sysfs_dir rdma);

/* 1 if the port is in state ACTIVE, 0 if it is in another, -1 if it has none; otherwise if that cannot be
 * read. */
int rdma_port_active(struct sysfs_dir dir, int otherwise);

/* Brings active and awaits_manager up to date, if the state can be read. Returns whether either has changed.
 */
bool rdma_port_read_state(struct sysfs_dir dir, struct sysfs_rdma_port *port);

void rdma_add(struct sysfs_dir rdma, const char *name, const struct sysfs_device *last,
	      struct sysfs_device *device);

/* Adds the RDMA devices below a device's folder. */
void rdmas_add(struct sysfs_dir dir, const struct sysfs_device *last, struct sysfs_device *device);

/* Adds the software RDMA devices that sit on the device's netdevs. */
void rdmas_add_software(struct sysfs_dir root, const struct sysfs_device *last, struct sysfs_device *device);

/* Whether the RDMA device of that name has no uverbs node, as before ib_uverbs is loaded. */
bool rdma_lacks_uverbs(struct sysfs_dir root, const char *name);
