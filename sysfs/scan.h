/* Finding devices. These give candidates, of which sysfs_device_read() tells whether each is a device.
 *
 * A class path names a netdev or an RDMA device: "class/net/eth0", "class/infiniband/mlx5_0". */
#pragma once

#include "sysfs/sysfs_device.h"

/* Called with a borrowed id or class path. */
typedef void sysfs_found_fn(const char *path, void *context);

/* The id of every function, and every class path. With their owners, that is every device but the VFs that
 * have no functions, which their PF leads to. */
int sysfs_scan(const char *root, sysfs_found_fn *found_id, sysfs_found_fn *found_class_path, void *context,
	       struct error *err);

/* The ids of a PF's VFs. After a failure, some may have been left out. */
int sysfs_scan_vfs(const char *root, const struct sysfs_device *pf, sysfs_found_fn *found, void *context,
		   struct error *err);

/* The id of the device that has what is at the class path, or NULL if there is none. The caller frees *ret.
 */
int sysfs_find_owner(const char *root, const char *class_path, char **ret, struct error *err);
