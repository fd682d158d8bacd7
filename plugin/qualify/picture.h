/* A device's state, read from the kernel with no record, so that it can judge a restore. */
#pragma once

#include <jansson.h>

#include "base/error.h"

/* Keys: driver, driverOverride, vf (see netlink/vf_settings.h), interface (see nic/link_snapshot.h),
 * otherLinks and rdma. What the kernel chooses by itself, such as a link's index, is left out. */
int picture_take(const char *sysfs_root, const char *id, json_t **ret, struct error *err);

/* Adds the traffic classes that an RDMA device has to entry, as rdmaCmClass and driverClass. own_root is a
 * sysfs that shows the device. */
int picture_add_classes(const char *sysfs_root, const char *own_root, const char *rdma, int port,
			json_t *entry, struct error *err);

/* An array of lines such as "vf.vlan is 7, and was 0", which the caller owns. */
json_t *picture_differences(const json_t *before, const json_t *after);

/* A value as people write it, or "absent" for NULL. The caller frees it. */
char *picture_words(const json_t *value);
