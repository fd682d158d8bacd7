#include "plugin/qualify/hidden_use.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "netlink/rdma_users.h"
#include "sysfs/nodes.h"

#define IS_SUBNET_MANAGER 0x2 /* in a port's capabilities */
#define LOOKS 5
#define LOOK_PAUSE 50

/* A group has one user at a time, also through iommufd, and opening it does nothing to its devices. */
static int check_vfio(const char *dev_root, const struct sysfs_device *device, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/vfio/%d", dev_root, device->iommu_group);

	if (!strstr(device->driver, "vfio"))
		return error_set(err, -EBUSY, "is bound to %s, which does not tell who uses it",
				 device->driver);

	AUTO_FD int group = open(path, O_RDWR | O_CLOEXEC);
	if (group >= 0)
		return 0;
	if (errno == EBUSY)
		return error_set(err, -EBUSY, "is bound to %s, and a process has it open", device->driver);
	error_format(err, -errno, "is bound to %s, and may be in use: open %s", device->driver, path);
	return -EBUSY;
}

/* A daemon opens each new RDMA device for a moment, so one look is not enough. */
static int check_verbs(struct netlink *rdma, const char *name, struct error *err)
{
	for (int look = 1;; look++) {
		int users = 0, rc = rdma_count_users(rdma, name, &users, err);

		if (rc < 0 || users == 0)
			return rc;
		if (look == LOOKS)
			return error_set(err, -EBUSY, "is used by a process that has %s open", name);
		clock_sleep(LOOK_PAUSE);
	}
}

static int check_subnet_manager(const char *root, const char *name, int port, struct error *err)
{
	AUTO_FREE char *path = xasprintf("%s/" SYSFS_RDMA "%s/ports/%d/cap_mask", root, name, port);
	AUTO_FREE char *mask = NULL;
	int rc = file_read(path, 64, &mask, NULL, err);

	if (rc == 0 && strtoul(mask, NULL, 16) & IS_SUBNET_MANAGER)
		return error_set(err, -EBUSY, "is used by a subnet manager on port %d of %s", port, name);
	return rc == -ENOENT ? 0 : rc;
}

int hidden_use_check(const char *sysfs_root, const char *dev_root, const struct sysfs_device *device,
		     struct netlink *rdma, struct error *err)
{
	int rc = sysfs_device_in_userspace(device) ? check_vfio(dev_root, device, err) : 0;

	if (rc == 0 && !device->rdma_count && sysfs_rdma_is_elsewhere(sysfs_root, device->id, ""))
		return error_set(err, -EBUSY, "has an RDMA device in another network namespace");
	for (size_t i = 0; rc == 0 && i < device->rdma_count; i++) {
		const struct sysfs_rdma *each = &device->rdma[i];

		rc = rdma ? check_verbs(rdma, each->name, err) : 0;
		for (size_t j = 0; rc == 0 && j < each->port_count; j++)
			if (each->ports[j].link_type == SYSFS_LINK_INFINIBAND)
				rc = check_subnet_manager(sysfs_root, each->name, each->ports[j].number, err);
	}
	return rc;
}
