/* Finding devices. These give the ids of candidates: sysfs_device_read() has the last word on each. */
#pragma once

#include "sysfs/sysfs_device.h"

/* Called with a borrowed id, perhaps more than once for a device. */
typedef void sysfs_found_fn(const char *id, void *context);

/* Every device but the VFs that have no functions, which their PF leads to. Fails only if a whole folder
 * cannot be listed. */
int sysfs_scan(const char *root, sysfs_found_fn *found, void *context, struct error *err);

/* The VFs of a PF. */
void sysfs_scan_vfs(const char *root, const struct sysfs_device *pf, sysfs_found_fn *found, void *context);

/* The id of the device that has the netdev or RDMA device at a place such as "class/net/eth0", or NULL if
 * there is none. The caller frees it. */
char *sysfs_owner(const char *root, const char *place);
