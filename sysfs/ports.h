/* The netdevs and RDMA devices of a device. For this folder's own use. */
#pragma once

#include "sysfs/sysfs_device.h"

/* In switchdev mode a PF has one of these for each VF and scalable function. netdev is an open folder. */
bool netdev_is_representor(int netdev);

/* What tells it from the other netdevs of its device: "p1". The caller frees it. */
char *netdev_port_name(int netdev);

void netdev_add(int netdev, const char *name, struct sysfs_device *device);

/* Adds the netdevs below a device's folder, in port order: all of them, or those of one port. */
void netdevs_add(int dir, const char *port_name, struct sysfs_device *device);

/* The netdev beneath a software RDMA device, or NULL. The caller frees it. */
char *rdma_parent(int rdma);

/* 1 if the port, an open folder, is in state ACTIVE; 0 if it is in another; -1 if unknown. */
int rdma_port_active(int port);

void rdma_add(int rdma, const char *name, struct sysfs_device *device);

/* Adds the RDMA devices below a device's folder. */
void rdmas_add(int dir, struct sysfs_device *device);

/* Adds the software RDMA devices that sit on the device's netdevs. */
void rdmas_add_software(int root, struct sysfs_device *device);
