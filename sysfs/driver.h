/* Binding a PCI function to a driver, and its IOMMU group. id is as in sysfs/sysfs_device.h. */
#pragma once

#include <stdbool.h>

#include "base/file.h"

int sysfs_driver_is_loaded(const char *root, const char *driver, bool *ret, struct error *err);

/* The function's driver, which the caller frees, or NULL if it has none. */
int sysfs_driver_read(const char *root, const char *id, char **ret, struct error *err);

/* The function's driver_override, which the caller frees, or NULL if it has none. */
int sysfs_driver_read_override(const char *root, const char *id, char **ret, struct error *err);

/* Leaves the function with that driver and that override, each of which may be NULL for none. Writes only
 * what differs, so it also finishes what an interrupted call began. */
int sysfs_driver_bind(const char *root, const char *id, const char *driver, const char *override,
		      struct error *err);

int sysfs_driver_unbind(const char *root, const char *id, struct error *err);

/* Lets the function go and has the kernel find it a driver, which for a VF depends on its PF's
 * sriov_drivers_autoprobe. It sets no override that a crash could leave behind. */
int sysfs_driver_restart(const char *root, const char *id, struct error *err);

/* The ids of the other functions in its IOMMU group, without bridges. Free with names_free(). */
int sysfs_iommu_peers(const char *root, const char *id, char ***ret, struct error *err);
