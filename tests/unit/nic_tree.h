/* Builds the devices of a sysfs tree. Paths are relative to root. */
#pragma once

#include "base/memory.h"

#define TREE_BRIDGE "devices/pci0000:3a/0000:3a:00.0"
#define TREE_PF "0000:3b:00.0"

/* Writes "name=value" pairs, separated by ';', as files of a folder. */
void tree_files(const char *root, const char *folder, const char *files);

/* A link at path that leads to target, as the kernel spells it. */
void tree_point(const char *root, const char *path, const char *target);
void tree_remove(const char *root, const char *path);

/* Replaces a file with one whose read fails with EIO, until it is removed. */
void tree_break(const char *root, const char *path);

/* Leaves the process that many free descriptors, or with -1 as many as it had. */
void limit_descriptors(int spare);

/* An Ethernet function below TREE_BRIDGE, with a driver, and a netdev unless that is NULL. */
void tree_function(const char *root, const char *address, const char *netdev, const char *files);

/* A VF of TREE_PF. */
void tree_vf(const char *root, int index, const char *address, const char *netdev);

/* A netdev that is up, or an active RoCE device, below the device at a path. files override the usual ones.
 */
void tree_netdev(const char *root, const char *device, const char *name, const char *files);
void tree_rdma(const char *root, const char *device, const char *name, const char *files);
