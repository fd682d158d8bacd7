/* The GUIDs that a function's driver has now. It reads them from the NIC only as it starts. */
#pragma once

#include "base/address.h"
#include "base/error.h"

#define GUID_ZERO "00:00:00:00:00:00:00:00"
#define GUID_CLEARED "ff:ff:ff:ff:ff:ff:ff:ff" /* what takes a VF's away again */

/* Each is eight hex pairs, or empty if sysfs does not say. */
struct sysfs_guids {
	char rdma[64]; /* the name of the RDMA device; empty if the function has none on the host */
	struct address_text node;
	struct address_text port; /* InfiniBand only */
};

int sysfs_guids_read(const char *root, const char *id, struct sysfs_guids *ret, struct error *err);

/* Whether it is one of the values that stand for no GUID. NULL is not. */
bool guid_is_unset(const char *guid);
